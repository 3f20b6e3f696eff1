"""Validates rule files, and with a back end, lists what each rule finds."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from adapter.diagnose.terminal import BAD, GOOD, QUIET, STRONG, WARNING, Part, Terminal, counted, some
from adapter.kube.resources import NAMESPACES, NODES, PODS, VOLUMES, Resource, Resources
from adapter.metrics.context import Context
from adapter.rules.problems import Problem, Report
from adapter.rules.queries import Query
from adapter.rules.ruleset import Rule, RuleSet, UsageRule
from adapter.support.errors import BackendError, QueryRefused, StatusError

_COMMON_KINDS = {
    "": ("Service", "PersistentVolumeClaim"),
    "apps": ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"),
    "batch": ("Job", "CronJob"),
    "networking.k8s.io": ("Ingress",),
}


class RuleSummary(msgspec.Struct, rename="camel"):
    rule: str
    line: int
    finds: list[str]
    resources: list[str]
    shared: bool
    why_not_shared: str


class CheckedFile(msgspec.Struct):
    file: str
    problems: list[Problem]
    rules: list[RuleSummary] = []


class CheckReport(msgspec.Struct):
    strict: bool
    files: list[CheckedFile] = []

    def _count(self, severity: str) -> int:
        return sum(problem.severity == severity for each in self.files for problem in each.problems)

    @property
    def exit_code(self) -> int:
        return 1 if self._count("error") or (self.strict and self._count("warning")) else 0

    def show(self, terminal: Terminal) -> None:
        for each in self.files:
            if each.rules:
                terminal.line((each.file, STRONG))
                terminal.table(map(_row, each.rules), ["RULE", "LINE", "FINDS", "FOR", "SHARED"], indent=2)
            for problem in each.problems:
                place = f"{problem.file}:{problem.line}: " if problem.line else f"{problem.file}: "
                severity = (problem.severity, BAD if problem.severity == "error" else WARNING)
                terminal.line((place, STRONG), severity, f": {problem.message}")
        totals = ", ".join(counted(self._count(severity), severity) for severity in ("error", "warning"))
        terminal.line((f"{counted(len(self.files), 'file')}: {totals}.", BAD if self.exit_code else GOOD))


def _row(rule: RuleSummary) -> list[Part]:
    shared: Part = ("yes", GOOD) if rule.shared else (f"no: {rule.why_not_shared}", QUIET)
    return [rule.rule, str(rule.line), some(rule.finds, 3) or ("nothing", WARNING), some(rule.resources), shared]


def assumed_resources(rules: RuleSet) -> Resources:
    """For a check without a cluster: the common kinds, and whatever else the overrides name."""
    found = [PODS, NODES, NAMESPACES, VOLUMES]
    for group, kinds in _COMMON_KINDS.items():
        for name in map(str.lower, kinds):
            found.append(Resource(group, name + ("es" if name.endswith("s") else "s"), name, "", "v1", True))
    common = Resources(found)
    for override in (each for rule in rules.custom for each in rule.labels.overrides.values()):
        if not common.find(name := override.resource.lower(), override.group):
            found.append(Resource(override.group, name, name, "", "v1", True))
    return Resources(found)


async def inspect(context: Context) -> tuple[list[RuleSummary], list[Problem]]:
    """For a catalog that has just been listed. Raises if a back end cannot be asked at all."""
    rules, report = context.rules, Report(context.rules.report.file)
    report.lines = rules.report.lines
    summaries = [_summarize(context, rule, report) for rule in (*rules.custom, *rules.external)]
    for usage in rules.usage_rules:
        for key in ("containerQuery", "nodeQuery"):
            with suppress(_Unmapped):
                summaries.append(await _summarize_usage(context, usage, key, report))
    _report_shadowing(context, report)
    return summaries, report.warnings


class _Unmapped(Exception):
    """The offline warnings already say which label is missing."""


def _summary(name: str, line: int, finds: list[str], resources: list[str], query: Query) -> RuleSummary:
    try:
        why_not = query.why_not_wide()
    except StatusError:
        why_not = "its template does not run"
    shared = not why_not or query.is_same_for_all()
    return RuleSummary(name, line, finds, resources, shared, "" if shared else why_not)


def _summarize(context: Context, rule: Rule, report: Report) -> RuleSummary:
    listing, names = context.catalog.listing_of[rule], context.catalog.names_of(rule)
    labels = rule.labels.labels(context.discovery.resources)
    resources = set() if rule.external else {resource for _, resource in context.catalog.resources_of(rule)}
    if listing.error and not isinstance(listing.error, QueryRefused):
        raise listing.error
    if listing.error:
        report.warn((*rule.path, "seriesQuery"), str(listing.error))
    elif not names and listing.backend.connection.namespace_parameter and not listing.backend.connection.namespaces:
        report.warn(rule.path, "cannot be listed until its back end has namespaces to look in")
    elif not names and (rejected := listing.rejected_by(rule)):
        report.warn((*rule.path, "name"), f"seriesQuery finds {some(rejected, 3)}, which the name filters all reject")
    elif not names:
        report.warn((*rule.path, "seriesQuery"), "finds no series")
    elif not rule.external and not resources:
        report.warn((*rule.path, "resources"), "its series have none of the labels that stand for a resource")
    namespace = labels.get(NAMESPACES) if not rule.external or rule.spec.resources.namespaced else None
    sample = next((labels[each] for each in sorted(resources, key=str) if each.namespaced), labels.get(PODS, "pod"))
    series = next((givers[0] for givers in names.values()), "some_series")
    query = Query(rule.template, series, (), namespace, None if rule.external else sample)
    shown = ["external"] if rule.external else sorted(map(str, resources))
    return _summary(rule.id, report.line_of(rule.path), sorted(names), shown, query)


async def _summarize_usage(context: Context, rule: UsageRule, key: str, report: Report) -> RuleSummary:
    labels, at = rule.labels.labels(context.discovery.resources), (*rule.path, key)
    resource = NODES if key == "nodeQuery" else PODS
    if resource not in labels or context.rules.resource is None:
        raise _Unmapped
    query = Query(rule.nodes, object_label=labels[resource])
    if resource == PODS:
        query = Query(rule.containers, "", (), labels.get(NAMESPACES), labels[PODS], rule.container_label)
    backend, finds = context.backends[context.rules.resource.backend], []
    tenant = next(iter(backend.connection.namespaces), "")
    try:
        everywhere = query._replace(namespace_label=None).wide([""])
        samples = (await backend.query(f"count(\n{everywhere}\n)", backend.tenant(tenant))).samples
        finds = [counted(int(float(sample.value[1])), "series") for sample in samples]
        if not finds:
            report.warn(at, "finds no series")
    except StatusError as error:
        if isinstance(error, BackendError) and not isinstance(error, QueryRefused):
            raise
        report.warn(at, str(error))
    return _summary(f"{rule.id}.{key}", report.line_of(at), finds, [resource.plural], query)


def _given(context: Context, rule: Rule) -> Iterator[tuple[str, Resource | None]]:
    if rule.external:
        return ((name, None) for name in context.catalog.names_of(rule))
    return context.catalog.resources_of(rule)


def _report_shadowing(context: Context, report: Report) -> None:
    givers: dict[tuple[str, Resource | None], Rule] = {}
    shadowed: dict[tuple[Rule, Rule], set[str]] = {}
    for rule in (*context.rules.custom, *context.rules.external):
        for metric in _given(context, rule):
            if (earlier := givers.get(metric)) and not (earlier.only_name and rule.only_name):
                shadowed.setdefault((earlier, rule), set()).add(metric[0])
            givers[metric] = rule
        for name, series in context.catalog.names_of(rule).items():
            if len(series) > 1:
                report.warn((*rule.path, "name"), f"{some(series, 3)} all become {name}; the last is served")
    for (earlier, later), names in shadowed.items():
        line = report.line_of(earlier.path)
        report.warn(later.path, f"gives {some(sorted(names), 3)}, as {earlier.id} on line {line} does; the later wins")
