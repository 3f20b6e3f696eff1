"""Gets each caller its values with as few queries as is safe. `demand` decides the width; this runs them."""

import asyncio
import logging
import math
import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from adapter.metrics.demand import LEAD, MAX_NAMESPACE_OBJECTS, Demand, Sizes, batches
from adapter.metrics.snapshots import Snapshot, arrange
from adapter.prometheus.client import Backend, Evaluation
from adapter.rules.queries import Query
from adapter.support import telemetry
from adapter.support.cache import Cache
from adapter.support.errors import BackendError
from adapter.support.tasks import detach, gather_limited

log = logging.getLogger(__name__)

MAX_CACHED_OBJECTS = 1_000_000
MAX_SHARED_QUERIES = 4096
# A query that can be split is, above this length, so that it fits a GET and VictoriaMetrics's limit.
SPLIT_ABOVE_CHARS = 4500
# How long namespaces stay narrower after their widened query has failed.
NARROW_SECONDS = 60.0
WIDE_AT_ONCE = 4
# With this many widened queries unanswered, no more are planned, and an HPA does not wait behind them.
MAX_BACKLOG = 8
_ENTRY_WEIGHT = 10

# A snapshot that is at hand, or the task that is getting it.
Lookup = Snapshot | asyncio.Task[Snapshot]
_OWN, _IDENTICAL, _WIDE = (telemetry.LOOKUPS.labels(source) for source in ("own", "identical", "wide"))


async def result(lookup: Lookup) -> Snapshot:
    return lookup if isinstance(lookup, Snapshot) else await lookup


@dataclass
class Sent:
    """A query as it went to the back end, for `explain`. No evaluation means that it failed."""

    query: Query
    text: str
    tenant: str
    evaluation: Evaluation | None = None


@dataclass(eq=False)
class _Wide:
    task: asyncio.Task[dict[str, Snapshot]] = field(init=False)
    # 0 while it waits its turn.
    sent_at: float = 0.0


class Sharing:
    def __init__(self, ttl: float) -> None:
        self.ttl = ttl
        self.cache: Cache[Hashable, Snapshot] = Cache(MAX_CACHED_OBJECTS)
        self.trace: list[Sent] | None = None
        self._shared: dict[tuple[Backend, Query], SharedQuery] = {}

    def of(self, backend: Backend, query: Query, sizes: Sizes, *, first_wins: bool = False) -> "SharedQuery":
        if (shared := self._shared.get((backend, query))) is None:
            if len(self._shared) >= MAX_SHARED_QUERIES:
                del self._shared[next(iter(self._shared))]
            shared = self._shared[backend, query] = SharedQuery(self, backend, query, sizes, first_wins)
        return shared

    def sweep(self) -> None:
        self.cache.sweep()
        now = time.monotonic()
        self._shared = {key: shared for key, shared in self._shared.items() if shared.tidy(now)}


class SharedQuery:
    """One rule's query for one series and selector, across all its callers."""

    def __init__(self, sharing: Sharing, backend: Backend, query: Query, sizes: Sizes, first_wins: bool) -> None:
        self._sharing, self._cache, self._ttl = sharing, sharing.cache, sharing.ttl
        self._backend, self._query, self._sizes, self._first_wins = backend, query, sizes, first_wins
        self._confined = bool(backend.connection.namespace_parameter)
        self._separable = not query.why_not_wide()
        self._widens = self._separable and not (self._confined and not query.namespace_label)
        self._demand = Demand(self._ttl, sizes, self._alone)
        self._pending: dict[str, _Wide] = {}
        self._backlog = 0
        self._answered_at = 0.0
        self._fresh_until: dict[str, float] = {}
        self._alone_until: dict[str, float] = {}
        self._exact_until: dict[str, float] = {}
        self._look_ahead_at = 0.0
        self._slots = asyncio.Semaphore(WIDE_AT_ONCE)

    def ask(self, namespace: str, names: tuple[str, ...], tenant: str) -> Lookup:
        """`namespace` is "" where the query has no namespace matcher."""
        if self._widens and self._ttl:
            now = time.monotonic()
            self._demand.note(namespace, names, now)
            snapshot = self._cache.get((self, namespace))
            if self._backlog < MAX_BACKLOG:
                if snapshot is None and self._missing(namespace):
                    self._plan(self._demand.on_miss(now, self._missing), now)
                if now >= self._look_ahead_at:
                    self._look_ahead_at = now + self._ttl * LEAD / 2
                    self._plan(self._demand.ahead(now, self._covered_until), now)
            if snapshot is not None:
                _WIDE.inc()
                return snapshot
        wide = self._pending.get(namespace)
        if wide and (wide.sent_at or self._backlog <= MAX_BACKLOG):
            return detach(self._join(wide, namespace, names, tenant))
        return self._run_own(namespace, names, tenant)

    def ask_for_all(self, wanted: Mapping[str, tuple[str, ...]]) -> dict[str, Lookup]:
        """For a caller who wants every object of these namespaces, as `kubectl top` does."""
        if self._widens:
            small = (each for each in wanted if len(wanted[each]) <= MAX_NAMESPACE_OBJECTS)
            for batch in batches(list(filter(self._missing, small)), self._sizes, self._alone):
                self._widen(batch)
        lookups: dict[str, Lookup] = {}
        for namespace, names in wanted.items():
            if (snapshot := self._cache.get((self, namespace))) is not None:
                _WIDE.inc()
                lookups[namespace] = snapshot
            elif wide := self._pending.get(namespace):
                lookups[namespace] = detach(self._join(wide, namespace, names, self._backend.tenant(namespace)))
            else:
                lookups[namespace] = self._run_own(namespace, names, self._backend.tenant(namespace))
        return lookups

    async def run(self, text: str, tenant: str) -> Snapshot:
        """Runs this very text, once for all who ask for it within the cache lifetime."""
        key = self._key(text, tenant)
        (_IDENTICAL if self._cache.has(key) else _OWN).inc()
        return await self._cache.fetch(key, partial(self._evaluate, text, tenant))

    def tidy(self, now: float) -> bool:
        """Whether this is still worth keeping."""
        for times in (self._fresh_until, self._alone_until, self._exact_until):
            for namespace in [namespace for namespace, until in times.items() if until <= now]:
                del times[namespace]
        return self._demand.forget_lapsed(now) or bool(self._pending or self._fresh_until or self._alone_until)

    def _key(self, text: str, tenant: str) -> Hashable:
        return self._backend, tenant, text, self._query.object_label, self._query.container_label, self._first_wins

    def _covered_until(self, namespace: str) -> float:
        if namespace in self._pending or self._exact_until.get(namespace, 0) > time.monotonic():
            return math.inf
        return self._fresh_until.get(namespace, 0.0)

    def _alone(self, namespace: str) -> bool:
        return self._confined or self._alone_until.get(namespace, 0) > time.monotonic()

    def _missing(self, namespace: str) -> bool:
        return self._covered_until(namespace) <= time.monotonic()

    def _run_own(self, namespace: str, names: tuple[str, ...], tenant: str) -> Lookup:
        texts = self._exact_texts(namespace, names)
        if len(texts) == 1 and (snapshot := self._cache.get(self._key(texts[0], tenant))):
            _IDENTICAL.inc()
            return snapshot
        if self._widens and self._ttl:
            self._demand.spend(len(names), time.monotonic())
        return detach(self._run_all(texts, tenant))

    def _exact_texts(self, namespace: str, names: tuple[str, ...]) -> list[str]:
        text = self._query.exact(namespace, names)
        if len(text) <= SPLIT_ABOVE_CHARS or len(names) < 100 or not self._separable:
            return [text]
        step = max(50, math.ceil(len(names) / math.ceil(len(text) / (0.8 * SPLIT_ABOVE_CHARS))))
        return [self._query.exact(namespace, names[start : start + step]) for start in range(0, len(names), step)]

    async def _run_all(self, texts: list[str], tenant: str) -> Snapshot:
        if len(texts) == 1:
            return await self.run(texts[0], tenant)
        parts = await gather_limited([partial(self.run, text, tenant) for text in texts], WIDE_AT_ONCE)
        rows = {name: row for part in parts for name, row in part.rows.items()}
        return Snapshot(min(part.time for part in parts), rows)

    async def _send(self, text: str, tenant: str) -> Evaluation:
        sent = Sent(self._query, text, tenant)
        if self._sharing.trace is not None:
            self._sharing.trace.append(sent)
        sent.evaluation = await self._backend.query(text, tenant)
        return sent.evaluation

    async def _evaluate(self, text: str, tenant: str) -> Snapshot:
        expires = time.monotonic() + self._ttl
        evaluation = await self._send(text, tenant)
        snapshot = (await arrange(self._backend.who, evaluation, self._query, first_wins=self._first_wins))[""]
        weight = len(evaluation.samples) + _ENTRY_WEIGHT + len(text) // 200
        self._cache.put(self._key(text, tenant), snapshot, expires - time.monotonic(), weight)
        return snapshot

    async def _join(self, wide: _Wide, namespace: str, names: tuple[str, ...], tenant: str) -> Snapshot:
        """Gives a widened query half of the timeout, and the caller's own the rest. A queue that moves is free."""
        timeout, asked_at = self._backend.connection.timeout, time.monotonic()
        while not wide.task.done():
            since = max(asked_at, wide.sent_at or self._answered_at)
            if (patience := since + timeout / 2 - time.monotonic()) <= 0:
                break
            await asyncio.wait([wide.task], timeout=patience)
        if wide.task.done() and (snapshot := wide.task.result().get(namespace)):
            _WIDE.inc()
            return snapshot
        try:
            async with asyncio.timeout(max(asked_at, self._answered_at) + timeout - time.monotonic()):
                return await self._run_all(self._exact_texts(namespace, names), tenant)
        except TimeoutError:
            raise self._backend.timed_out() from None

    def _plan(self, namespaces: list[str], now: float) -> None:
        for batch in islice(batches(namespaces, self._sizes, self._alone), max(0, MAX_BACKLOG - self._backlog)):
            self._demand.spend(sum(map(self._sizes.size, batch)), now)
            self._widen(batch)

    def _widen(self, batch: list[str]) -> None:
        wide = _Wide()
        wide.task = detach(self._run_wide(wide, batch))
        self._pending.update(dict.fromkeys(batch, wide))
        self._backlog += 1

    async def _run_wide(self, wide: _Wide, batch: list[str]) -> dict[str, Snapshot]:
        """Empty if it fails: one namespace's bad series must not fail the others' callers."""
        backend, queued_at = self._backend, time.monotonic()
        try:
            async with self._slots:
                if time.monotonic() - max(queued_at, self._answered_at) > backend.connection.timeout / 2:
                    return {}  # Its callers have given up.
                wide.sent_at = time.monotonic()
                evaluation = await self._send(self._query.wide(batch), backend.tenant(batch[0]))
                self._answered_at, expires = time.monotonic(), wide.sent_at + self._ttl
                snapshots = await arrange(
                    backend.who, evaluation, self._query, first_wins=self._first_wins, namespaces=batch
                )
        except BackendError as error:
            telemetry.WIDE_QUERIES.labels("failed").inc()
            log.debug("a widened query failed, so narrower ones follow: %s", error)
            narrower = self._alone_until if len(batch) > 1 else self._exact_until
            narrower.update(dict.fromkeys(batch, time.monotonic() + NARROW_SECONDS))
            return {}
        finally:
            self._backlog -= 1
            for namespace in batch:
                del self._pending[namespace]
        telemetry.WIDE_QUERIES.labels("ok").inc()
        for namespace, snapshot in snapshots.items():
            weight = len(snapshot.rows) + len(snapshot.rows.get("", ())) + _ENTRY_WEIGHT
            self._cache.put((self, namespace), snapshot, expires - time.monotonic(), weight)
            self._fresh_until[namespace] = expires
        return snapshots
