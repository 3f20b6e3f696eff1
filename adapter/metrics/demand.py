"""Decides how wide a query should be, from who has been asking. No I/O, and no clock of its own.

Cost is counted in objects: a query costs QUERY_COST plus the objects that it covers. Each caller earns GAIN times
the cost of its own query, at most once in a cache lifetime, and widened queries spend only what was earned in the
last lifetime. HPAs ask at a steady period, so each caller's next request can be foreseen and fetched ahead.

That is a bet, and it is lost when an overloaded back end makes callers late. So all that is spent beyond
LASTING_GAIN is a debt, and widening stops while the debt is more than one query of everything.
"""

import math
from bisect import bisect
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Protocol

QUERY_COST = 60
GAIN = 12
LASTING_GAIN = 1.1
# Bounds on one widened query, which keep its callers' wait and its decoding short.
BATCH_OBJECTS = 1500
BATCH_NAMESPACES = 60
MAX_NAMESPACE_OBJECTS = 20_000
MAX_CALLERS = 50_000
# So that planning takes no longer in a cluster of more namespaces.
MAX_PASSED_OVER = 8

HPA_PERIOD = 15.0
# Fractions of the cache lifetime: how early to fetch, and how much a caller may be late.
LEAD = 0.2
SLACK = 0.04


class Sizes(Protocol):
    def size(self, namespace: str) -> int:
        """For "", the whole cluster's."""

    def namespaces(self) -> list[str]:
        """Sorted."""


@dataclass(slots=True)
class _Caller:
    cost: int
    asked_at: float
    earned_at: float = -math.inf
    period: float = 0.0  # Unknown until its second request.

    def next_request(self, now: float, after: float) -> float:
        period = self.period or HPA_PERIOD
        if now - self.asked_at > period * 1.5 + 0.5:
            return math.inf
        return self.asked_at + period * max(1, math.ceil((after - self.asked_at) / period))


class Demand:
    def __init__(self, ttl: float, sizes: Sizes, alone: Callable[[str], bool]) -> None:
        """`alone` tells the namespaces that cannot share a query with others."""
        self._ttl = ttl
        self._sizes = sizes
        self._alone = alone
        self._callers: dict[str, dict[int, _Caller]] = {}
        self._caller_count = 0
        self._ledger: deque[tuple[float, int]] = deque()
        self._balance = 0
        self._debt = 0.0
        self._last: tuple[_Caller, str] | None = None
        self._company_until = -math.inf

    def note(self, namespace: str, names: tuple[str, ...], now: float) -> None:
        caller = self._callers.get(namespace, {}).get(key := hash(names))
        if caller is not None:
            caller.period = max(now - caller.asked_at, 0.01)
        else:
            caller = _Caller(QUERY_COST + len(names), now)
            if self._caller_count < MAX_CALLERS:
                self._callers.setdefault(namespace, {})[key] = caller
                self._caller_count += 1
        if self._last and self._last[0] is not caller:
            self._company_until = self._last[0].asked_at + self._ttl
        caller.asked_at, self._last = now, (caller, namespace)
        if now - caller.earned_at >= self._ttl:
            caller.earned_at = now
            self._book(GAIN * caller.cost, now)
            self._debt = max(0.0, self._debt - LASTING_GAIN * caller.cost)

    def spend(self, objects: int, now: float) -> None:
        self._book(-(QUERY_COST + objects), now)
        self._debt += QUERY_COST + objects

    def on_miss(self, now: float, missing: Callable[[str], bool]) -> list[str]:
        """The namespaces to fetch for the caller just noted, its own first. None means: run its own query."""
        assert self._last
        caller, namespace = self._last
        if now >= self._company_until:
            return []
        if caller.period:
            if self._expected(namespace, now, now)[1] + caller.cost < QUERY_COST + self._sizes.size(namespace):
                return []
            return self._affordable([namespace], now)
        # Where HPAs keep turning up in new namespaces, as after a start, the others will follow.
        is_new = all(not each.period for each in self._callers.get(namespace, {}).values())
        wanted: Iterable[str] = [namespace]
        if is_new and namespace and not self._alone(namespace):
            # The controller starts with the HPAs as a list gives them, so the next names are the likeliest.
            names = self._sizes.namespaces()
            here = bisect(names, namespace)
            following = (each for each in (*names[here:], *names[:here]) if each != namespace)
            wanted = chain(wanted, (each for each in following if missing(each) and not self._alone(each)))
        chosen = self._affordable(wanted, now)
        return chosen if namespace in chosen[:1] else []

    def ahead(self, now: float, covered_until: Callable[[str], float]) -> list[str]:
        """The namespaces whose callers are about to find no fresh answer."""
        if now >= self._company_until:
            return []
        due, gain = [], 0
        for namespace in self._callers:
            until = covered_until(namespace) - self._ttl * SLACK
            if until <= now + self._ttl * LEAD:
                first, cost = self._expected(namespace, now, until)
                if first <= now + self._ttl * LEAD and cost >= (price := self._price(namespace)):
                    due.append(namespace)
                    gain += cost - price
        return self._affordable(due, now) if gain >= QUERY_COST else []

    def forget_lapsed(self, now: float) -> bool:
        """Whether any caller is left."""
        horizon = now - 2 * max(HPA_PERIOD, self._ttl)
        self._callers = {
            namespace: active
            for namespace, callers in self._callers.items()
            if (active := {key: each for key, each in callers.items() if each.asked_at > horizon})
        }
        self._caller_count = sum(map(len, self._callers.values()))
        return bool(self._callers)

    def _expected(self, namespace: str, now: float, after: float) -> tuple[float, int]:
        """When the next request later than `after` is due, and what those within a lifetime would cost."""
        first, cost = math.inf, 0
        for caller in self._callers.get(namespace, {}).values():
            if (due := caller.next_request(now, after)) <= now + self._ttl:
                first, cost = min(first, due), cost + caller.cost
        return first, cost

    def _affordable(self, namespaces: Iterable[str], now: float) -> list[str]:
        self._book(0, now)
        credit = self._sizes.size("") + BATCH_OBJECTS - self._debt
        chosen, left = [], min(self._balance, credit, MAX_NAMESPACE_OBJECTS + QUERY_COST) - QUERY_COST
        too_dear = 0
        for namespace in namespaces:
            if (price := self._price(namespace)) <= left:
                chosen.append(namespace)
                left -= price
            elif (too_dear := too_dear + 1) > MAX_PASSED_OVER:
                break
        return chosen

    def _price(self, namespace: str) -> int:
        return max(1, self._sizes.size(namespace)) + (QUERY_COST if self._alone(namespace) else 0)

    def _book(self, amount: int, now: float) -> None:
        while self._ledger and self._ledger[0][0] <= now - self._ttl:
            self._balance -= self._ledger.popleft()[1]
        if amount:
            self._ledger.append((now, amount))
            self._balance += amount


def batches(namespaces: Iterable[str], sizes: Sizes, alone: Callable[[str], bool]) -> Iterator[list[str]]:
    batch: list[str] = []
    objects = 0
    for namespace in namespaces:
        size = sizes.size(namespace)
        if alone(namespace):
            yield [namespace]
            continue
        if batch and (objects + size > BATCH_OBJECTS or len(batch) >= BATCH_NAMESPACES):
            yield batch
            batch, objects = [], 0
        batch.append(namespace)
        objects += size
    if batch:
        yield batch
