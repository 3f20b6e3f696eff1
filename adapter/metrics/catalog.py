"""Which rule and series stand behind a metric's name, and why not when none does."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import msgspec

from adapter.kube.discovery import Discovery
from adapter.kube.resources import Resource
from adapter.metrics.health import RuleHealth
from adapter.metrics.listing import CALLS_AT_ONCE, Listing
from adapter.prometheus.client import Backend
from adapter.rules.ruleset import DEFAULT_RULES, Rule, RuleSet
from adapter.support.errors import BackendError, NotFound, QueryRefused
from adapter.support.tasks import gather_limited

RETRY_SECONDS = 4.0


class Entry(NamedTuple):
    rule: Rule
    series: str
    name: str


def _rivals(rule: Rule, entry: Entry) -> bool:
    """Whether a rule with a pattern is meant for this series. A catch-all on another back end is no sign of that."""
    has_pattern = any(wanted for _, wanted in rule.selector.name_patterns)
    return (has_pattern or rule.backend == entry.rule.backend) and rule.name_of(entry.series) == entry.name


class Catalog:
    def __init__(
        self, rules: RuleSet, backends: Mapping[str, Backend], discovery: Discovery, health: RuleHealth, max_age: float
    ) -> None:
        self._rules = rules
        self._discovery = discovery
        self._health = health
        alike: dict[tuple[str, str], list[Rule]] = {}
        for rule in (*rules.custom, *rules.external):
            alike.setdefault((rule.backend, rule.selector.source), []).append(rule)
        self.listings = [Listing(backends[name], group, max_age) for (name, _), group in alike.items()]
        self.listing_of = {rule: listing for listing in self.listings for rule in listing.rules}
        self._listed_at = dict.fromkeys(self.listings, float("-inf"))

    @property
    def version(self) -> tuple[object, ...]:
        """Changes whenever the list of metrics may have."""
        return self, self._discovery.resources, sum(listing.version for listing in self.listings)

    async def inherit(self, old: "Catalog") -> None:
        known = {old._source(listing): listing for listing in old.listings}
        for listing in self.listings:
            if before := known.get(self._source(listing)):
                await listing.inherit(before)

    def _source(self, listing: Listing) -> tuple[str, bytes]:
        rule = listing.rules[0]
        return rule.selector.source, msgspec.json.encode(self._rules.backends.get(rule.backend))

    async def relist(self, backend: Backend, older_than: float = 0.0) -> None:
        def is_due(listing: Listing) -> bool:
            patience = 60.0 if isinstance(listing.error, QueryRefused) else RETRY_SECONDS
            age = time.monotonic() - self._listed_at[listing]
            return age >= (min(older_than, patience) if listing.error else older_than)

        due = [listing for listing in self.listings if listing.backend is backend and is_due(listing)]
        await gather_limited([partial(self._relist, listing) for listing in due], CALLS_AT_ONCE)

    async def _relist(self, listing: Listing) -> None:
        await listing.relist(self._discovery.resources)
        self._listed_at[listing] = time.monotonic()
        for rule in listing.rules:
            self._health.listed(rule.id, len(listing.names[rule]), listing.error)

    def names_of(self, rule: Rule) -> dict[str, list[str]]:
        return self.listing_of[rule].names[rule]

    def resources_of(self, rule: Rule) -> Iterator[tuple[str, Resource]]:
        """Each metric that a custom rule gives, with each resource that it gives it for."""
        by_label = {label: each for each, label in rule.labels.labels(self._discovery.resources).items()}
        labels = self.listing_of[rule].labels
        for name, givers in self.names_of(rule).items():
            for label in by_label.keys() & frozenset().union(*(labels[series] for series in givers)):
                yield name, by_label[label]

    def custom_metrics(self) -> set[tuple[str, Resource]]:
        return {each for rule in self._rules.custom for each in self.resources_of(rule)}

    def external_metrics(self) -> set[str]:
        return {name for rule in self._rules.external for name in self.names_of(rule)}

    async def find(self, name: str, resource: Resource | None, namespace: str) -> Entry:
        """The last rule and series that give this metric. No `resource` means an external metric."""
        entries = self._known(name, resource, namespace)
        if not entries or self._unheard_rivals(entries[-1]):
            failures = await self._look_up(name, resource, namespace)
            failure = min(failures.values(), key=lambda each: isinstance(each, QueryRefused), default=None)
            if entries := self._known(name, resource, namespace):
                for rival in failures.keys() & self._unheard_rivals(entries[-1]):
                    raise failures[rival]
            elif failure and not isinstance(failure, QueryRefused):
                raise failure
            elif failure or not (entries := self._idle(name, resource, namespace)):
                raise self._why_not(name, resource, namespace, failure)
        if len(entries) > 1 and len({(self.listing_of[entry.rule], entry.series) for entry in entries}) > 1:
            for entry in reversed(entries[-CALLS_AT_ONCE:]):
                listing = self.listing_of[entry.rule]
                if await listing.is_alive(entry.series, listing.backend.tenant(namespace)):
                    return entry
        return entries[-1]

    def _section(self, resource: Resource | None) -> list[Rule]:
        return self._rules.external if resource is None else self._rules.custom

    def _label(self, rule: Rule, resource: Resource) -> str | None:
        return rule.labels.labels(self._discovery.resources).get(resource)

    def _spelled_like(self, name: str, resource: Resource | None, among: set[str]) -> set[str]:
        """Go clients send an external metric's name in lower case."""
        if name in among or resource is not None:
            return {name} & among
        spellings = {each for each in among if each.lower() == name.lower()}
        if len(spellings) > 1:
            raise NotFound(f"{' and '.join(sorted(spellings))} differ only in case, which the HPA does not send")
        return spellings

    def _known(self, name: str, resource: Resource | None, namespace: str) -> list[Entry]:
        entries = []
        for rule in self._section(resource):
            listing = self.listing_of[rule]
            for series in listing.names[rule].get(name, ()):
                labels = listing.labels_in(namespace).get(series)
                if labels is not None and (resource is None or self._label(rule, resource) in labels):
                    entries.append(Entry(rule, series, name))
        if not entries and resource is None:
            for spelling in self._spelled_like(name, None, self.external_metrics()) - {name}:
                return self._known(spelling, None, namespace)
        return entries

    def _idle(self, name: str, resource: Resource | None, namespace: str) -> list[Entry]:
        """A rule with a default serves its one series name also while no such series exists."""
        entries = [
            Entry(rule, series, rule.only_name)
            for rule in self._section(resource)
            if rule.spec.default is not None and rule.only_name and (series := rule.selector.literal_name)
            if series not in self.listing_of[rule].labels_in(namespace)
            if resource is None or self._label(rule, resource)
        ]
        spellings = self._spelled_like(name, resource, {entry.name for entry in entries})
        return [entry for entry in entries if entry.name in spellings][-1:]

    def _unheard_rivals(self, entry: Entry) -> list[Listing]:
        """The listings, never yet made, of later rules that may give this name and would then win."""
        rivals = []
        for rule in reversed(self._rules.external if entry.rule.external else self._rules.custom):
            if rule is entry.rule:
                break
            listing = self.listing_of[rule]
            if listing.listed or (rule.selector.problem and isinstance(listing.error, QueryRefused)):
                continue
            if rule.only_name == entry.name if rule.only_name else not listing.error or _rivals(rule, entry):
                rivals.append(listing)
        return rivals

    def _could_give(self, rule: Rule, name: str) -> bool:
        if rule.only_name is None:
            return rule.selector.literal_name is None
        return rule.only_name == name or (rule.external and rule.only_name.lower() == name.lower())

    async def _look_up(self, name: str, resource: Resource | None, namespace: str) -> dict[Listing, BackendError]:
        async def ask(listing: Listing) -> BackendError | None:
            try:
                await listing.look_up(listing.backend.tenant(namespace), lambda each: each.lower() == name.lower())
            except BackendError as error:
                return error
            return None

        rules = [rule for rule in self._section(resource) if self._could_give(rule, name)]
        listings = {self.listing_of[rule] for rule in rules if resource is None or self._label(rule, resource)}
        outcomes = await asyncio.gather(*map(ask, listings))
        return {listing: error for listing, error in zip(listings, outcomes, strict=True) if error}

    def _why_not(self, name: str, resource: Resource | None, namespace: str, failure: BackendError | None) -> NotFound:
        section = self._section(resource)
        if not section:
            file = "there is no --config, and the default" if self._rules.report.file == DEFAULT_RULES else "the"
            return NotFound(f"{file} rule file has no {'externalRules' if resource is None else 'rules'}")
        meant = [rule for rule in reversed(section) if rule.only_name and self._could_give(rule, name)]
        giving = [
            rule
            for rule in reversed(section)
            if self.listing_of[rule].labels_in(namespace).keys() & self.names_of(rule).get(name, ())
        ]
        for rule in (*giving, *meant)[:1]:
            if resource and (label := self._label(rule, resource)) is None:
                return NotFound(f"{rule.id} gives it, but maps no label to {resource}")
            if resource and rule in giving:
                return NotFound(f"{rule.id} gives it, but its series have no label {label}")
            if failure is None:
                return NotFound(f"{rule.id} would give it, but its seriesQuery finds no series")
        if failure:
            return NotFound("a seriesQuery that might give it was refused by the back end", private=str(failure))
        return NotFound("no rule gives this name from the series that exist")
