"""Many widened queries at once, against a stand-in for a back end that is slow or hangs."""

import asyncio
from types import SimpleNamespace

import pytest

from adapter.metrics.demand import BATCH_OBJECTS
from adapter.metrics.exact import BULK_AT_ONCE
from adapter.metrics.sharing import WIDE_AT_ONCE, Sharing, result
from adapter.prometheus.client import Evaluation
from adapter.rules.queries import Query
from adapter.rules.templates import Template
from adapter.support.errors import BackendTimeout

QUERY = Query(Template("sum by (<<.GroupBy>>) (load{<<.LabelMatchers>>})"), "", (), "namespace", "pod")
EVERYTHING = {f"n{n:03}": ("a",) for n in range(100 * WIDE_AT_ONCE)}
TIMEOUT = 1.0


class Backend:
    who = "Prometheus"
    connection = SimpleNamespace(namespace_parameter="", timeout=TIMEOUT)

    def __init__(self, seconds):
        self.seconds, self.wide, self.own = seconds, 0, 0

    def tenant(self, namespace):
        return ""

    def timed_out(self):
        return BackendTimeout("no answer", "timeout")

    async def query(self, text, tenant):
        self.own, self.wide = self.own + ('pod="' in text), self.wide + ('pod="' not in text)
        await asyncio.sleep(min(self.seconds, TIMEOUT))
        if self.seconds > TIMEOUT:
            raise self.timed_out()
        return Evaluation(1, [], False)


def shared(backend, query=QUERY):
    sizes = SimpleNamespace(size=lambda namespace: BATCH_OBJECTS, namespaces=lambda: list(EVERYTHING))
    return Sharing(60).of(backend, query, sizes)


async def test_a_queue_that_moves_may_take_longer_than_the_timeout():
    backend = Backend(seconds=TIMEOUT / 80)
    await asyncio.gather(*map(result, shared(backend).ask_for_all(EVERYTHING).values()))
    assert (backend.wide, backend.own) == (len(EVERYTHING), 0)


async def test_an_hpa_does_not_wait_behind_a_long_queue():
    backend = Backend(seconds=TIMEOUT / 80)
    query = shared(backend)
    lookups = query.ask_for_all(EVERYTHING)
    await result(query.ask(max(EVERYTHING), ("a",), ""))
    assert backend.own == 1 and backend.wide < len(EVERYTHING) / 2
    await asyncio.gather(*map(result, lookups.values()))


async def test_a_slow_widened_query_is_still_used():
    backend = Backend(seconds=TIMEOUT * 0.6)
    snapshot = await result(shared(backend).ask_for_all({"n000": ("a",)})["n000"])
    assert (snapshot.rows, backend.wide, backend.own) == ({}, 1, 1)


async def test_a_request_for_many_namespaces_leaves_room_for_hpas():
    backend = Backend(seconds=TIMEOUT / 20)
    query = shared(backend, QUERY._replace(template=Template("sum by (pod) (load{<<.LabelMatchers>>})")))
    lookups = query.ask_for_all(EVERYTHING)
    await result(query.ask("other", ("a",), ""))
    assert backend.own <= 2 * BULK_AT_ONCE + 1
    await asyncio.gather(*map(result, lookups.values()))
    assert backend.own == len(EVERYTHING) + 1


async def test_a_queue_is_dropped_when_the_back_end_hangs():
    backend = Backend(seconds=3600)
    lookups = shared(backend).ask_for_all(EVERYTHING)
    for lookup in lookups.values():
        with pytest.raises(BackendTimeout):
            await result(lookup)
    await asyncio.sleep(TIMEOUT)
    assert backend.wide == WIDE_AT_ONCE
