"""The runner under the shapes in which the HPA controller asks, on a clock that the test moves."""

import random

import pytest

from adapter.prometheus.answers import Sample
from adapter.prometheus.client import Evaluation
from adapter.querying.fairness import FairShares
from adapter.querying.questions import Caller, Question
from adapter.querying.runner import Runner
from adapter.rules.queries import Query
from adapter.rules.templates import Template
from adapter.support.memory import MemoryBudget
from adapter.support.telemetry import Telemetry
from tests.clock import FakeClock
from tests.fakes import SUM, FakeBackend

TTL, PODS = 5, 10


class CountingBackend(FakeBackend):
    """Looks pods up by name, so that thousands of queries stay quick."""

    def __init__(self, clock, pods):
        super().__init__(clock)
        self.pods, self.reads = pods, []

    async def query(self, text, tenant=None, at=None):
        def listed(label):
            return text.partition(f"{label}=")[2].split('"')[1].split("|") if f"{label}=" in text else None

        names, now = listed("pod"), self._clock.now()
        samples = [
            Sample({"namespace": namespace, "pod": pod}, (now, "1"))
            for namespace in listed("namespace")
            for pod in (self.pods[namespace] if names is None else self.pods[namespace].intersection(names))
        ]
        self.reads.append((self._clock.monotonic(), len(samples)))
        return Evaluation(now, samples, False)


def hpas(count, per_namespace=10, same_names=False):
    def pods(number):
        return tuple(
            f"service-{number % per_namespace if same_names else number:04}-7c5ddbdf54-{n:05}" for n in range(PODS)
        )

    return [Caller(f"n{number // per_namespace:03}", pods(number)) for number in range(count)]


def burst(callers, rounds=4, period=15):
    return [
        (period * turn + 2 * place / len(callers), caller)
        for turn in range(rounds)
        for place, caller in enumerate(callers)
    ]


def spread(callers, rounds=4):
    order = random.Random(1).sample(callers, len(callers))
    return [(15 * (turn + place / len(order)), caller) for turn in range(rounds) for place, caller in enumerate(order)]


def trickle(callers, rounds=4, moves=70):
    chance, order, asked = random.Random(1), list(callers), []
    for _ in range(rounds):
        asked += order
        places = {caller: place + chance.gauss(0, moves * 1.25) for place, caller in enumerate(order)}
        order = sorted(order, key=places.get)
    return [(place / 20, caller) for place, caller in enumerate(asked)]


def erratic(callers, rounds=4):
    """As when an overloaded Prometheus makes every HPA late by its own amount."""
    chance = random.Random(1)
    return sorted((30 * turn + chance.uniform(0, 60), caller) for turn in range(rounds) for caller in callers)


async def simulate(requests, replicas=1, idle_pods=0):
    """Queries for each request; and the most series read for each one asked for, over any minute."""
    clock, pods, chance = FakeClock(now=0.0), {}, random.Random(2)
    for _, (namespace, names) in requests:
        pods.setdefault(namespace, {f"idle-{n}" for n in range(idle_pods)}).update(names)
    backend = CountingBackend(clock, pods)
    question = Question(backend, Query(Template(SUM), "load", (), "namespace", "pod"))
    runners = [Runner(TTL, FairShares(), clock, Telemetry(), MemoryBudget()) for _ in range(replicas)]
    for at, caller in requests:
        clock.advance(at - clock.monotonic())
        snapshot = await chance.choice(runners).fetch(question, caller, caller.namespace, lambda each: len(pods[each]))
        assert snapshot.by_object.keys() >= set(caller.names) and clock.now() - snapshot.time < TTL

    def in_minute(start):
        read = sum(count for at, count in backend.reads if start <= at < start + 60)
        return read / max(1, PODS * sum(start <= at < start + 60 for at, _ in requests))

    return len(backend.reads) / len(requests), max(map(in_minute, range(0, max(1, int(requests[-1][0]) - 60), 5)))


@pytest.mark.parametrize(("shape", "most_queries"), [(burst, 0.15), (spread, 0.4), (trickle, 0.45)])
async def test_a_busy_cluster_sends_a_fraction_of_the_queries(shape, most_queries):
    queries, read_for_asked = await simulate(shape(hpas(400)))
    assert queries < most_queries and read_for_asked <= 1.5


@pytest.mark.parametrize("shape", [burst, spread, trickle, erratic])
@pytest.mark.parametrize(
    ("callers", "options"),
    [
        (hpas(2), {"idle_pods": 1000}),
        (hpas(100), {"idle_pods": 200}),
        (hpas(200, per_namespace=1), {}),
        (hpas(200, same_names=True), {}),
        (hpas(200), {"replicas": 2}),
    ],
    ids=["few HPAs", "mostly idle pods", "a namespace each", "the same names", "two replicas"],
)
async def test_wrong_guesses_never_read_much_more_than_is_asked_for(shape, callers, options):
    queries, read_for_asked = await simulate(shape(callers), **options)
    assert queries <= 1 and read_for_asked <= 1.5


async def test_one_hpa_sends_exactly_its_own_queries():
    assert await simulate(burst(hpas(1), rounds=8), idle_pods=5) == (1, 1)


async def test_the_first_round_goes_by_namespace():
    queries, _ = await simulate(burst(hpas(400), rounds=1))
    assert queries < 0.35
