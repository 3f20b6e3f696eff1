"""Explains one past decision: `explain`'s trace for that moment, the arithmetic, and what held the count.

Stabilization and policies depend on what came before. So the looks of the preceding windows are worked out too, each
from the replica count that the workload really had.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from adapter.diagnose.explain import explain
from adapter.diagnose.explanations import ExplainReport, Explanation
from adapter.diagnose.ours import Ours, reading_of
from adapter.diagnose.replay import simulation
from adapter.diagnose.replay.loads import record_of
from adapter.diagnose.replay.past import Load, Past
from adapter.diagnose.replay.recording import Recorder
from adapter.diagnose.replay.report import Change
from adapter.diagnose.replay.sources import Source, source_of
from adapter.diagnose.replay.times import HOUR, MINUTE, Timeline, spell_moment
from adapter.diagnose.replay.variants import Variant
from adapter.diagnose.replay.workload import Workload
from adapter.diagnose.terminal import QUIET, STRONG, WARNING, Part, Terminal
from adapter.hpa import wording
from adapter.hpa.decisions import Decision, Memory, decide, with_recommendation, with_rescale
from adapter.hpa.objects import Json, unix_time
from adapter.hpa.pods import PodTotals
from adapter.hpa.proposals import Kept, Proposal, failed, from_pods, propose
from adapter.hpa.readings import Reading
from adapter.hpa.requests import Request
from adapter.hpa.scale import Scale
from adapter.hpa.spec import SYNC_SECONDS, Metric, Tolerance
from adapter.providers.answers import Answer, Note, Usage
from adapter.providers.containers import LeftOut
from adapter.providers.plans import Step
from adapter.providers.pods import assemble_pod
from adapter.providers.scaling_metrics import picking
from adapter.providers.values import assemble_objects
from adapter.querying.questions import Caller
from adapter.querying.snapshots import Snapshot, arrange, merge
from adapter.rules.rule import Rule
from adapter.rules.scaling_metrics.compiling import ScalingRule
from adapter.support.clock import Clock
from adapter.support.durations import format_time
from adapter.support.errors import NotFound

# The longest stabilization window that an HPA can have, and longer than any policy's period.
LOOK_BACK_SECONDS = HOUR
# People know the minute at best, so rescales this close are listed too.
NEARBY_SECONDS = 5 * MINUTE
# A rescale shows in history after a scrape, or once its pods have samples.
_LONGEST_LAG_POINTS = 3 * MINUTE // SYNC_SECONDS
_NO_DEFAULT = "it has no series at that time, and nothing shows that this means idle"


class Moment(msgspec.Struct, rename="camel"):
    hpa: str
    at: str
    explanations: list[Explanation]
    decision: Decision
    # The decision in words: the steps of each metric, and what held the count.
    arithmetic: list[list[str]]
    held_by: list[str]
    nearby: list[Change]
    notes: list[str]

    @property
    def exit_code(self) -> int:
        return ExplainReport(self.explanations).exit_code

    def show(self, terminal: Terminal) -> None:
        ExplainReport(self.explanations).show(terminal)
        terminal.line()
        terminal.line((f"HPA {self.hpa} at {spell_moment(unix_time(self.at))}", STRONG))
        rows: list[list[Part]] = []
        for proposal, steps in zip(self.decision.proposals, self.arithmetic, strict=True):
            rows += _section(wording.metric_name(proposal.metric), steps)
        rows += _section("Held by", [(text, WARNING) for text in self.held_by])
        rows += _section("Decision", [(wording.outcome(self.decision), STRONG)])
        rows += _section("Nearby", [_sentence(change) for change in self.nearby])
        rows += _section("Note", [(note, QUIET) for note in self.notes])
        terminal.table(rows, indent=2)


def _section(title: str, lines: Sequence[Part]) -> list[list[Part]]:
    return [[("" if index else title, "cyan"), line] for index, line in enumerate(lines)]


def _sentence(change: Change) -> str:
    return f"{spell_moment(unix_time(change.time), '%H:%M:%S')} from {change.before} to {change.after}: {change.reason}"


async def explain_moment(
    ours: Ours, recorder: Recorder, workload: Workload, hpa: Variant, sources: Mapping[Request, Source], at: float
) -> Moment:
    looks_before = LOOK_BACK_SECONDS // SYNC_SECONDS
    # The first point of the timeline that is not before `at`.
    next_look = -(-at // SYNC_SECONDS) * SYNC_SECONDS
    looks_after = int(min(ours.clock.now() - next_look, NEARBY_SECONDS) // SYNC_SECONDS) + 1
    timeline = Timeline(next_look - LOOK_BACK_SECONDS, SYNC_SECONDS, looks_before + looks_after)
    past = await recorder.record(timeline, hpa.spec.max_replicas)
    counts, origin = _replica_counts(past, hpa, workload, looks_before - 1)
    current = counts[looks_before - 1] or 0
    looks = list(follow(hpa, past, counts))

    answers, proposals = {}, []
    for metric, request in zip(hpa.spec.metrics, hpa.requests, strict=True):
        answer, pods = await _answer(ours, recorder, sources[request], at)
        proposals.append(_proposal(metric, reading_of(request, answer), pods, current, hpa.spec.tolerance, at))
        answers[request] = answer
    decision, _ = decide(hpa.spec, current, proposals, looks[looks_before - 1][1], at)

    answered = _Answered(**vars(replace(ours, clock=_StoppedClock(at))), answers=answers)
    explanations = [await explain(answered, request) for request in hpa.requests]
    for explanation in explanations:
        # Its causes come partly from listing today's series, which says nothing of that moment.
        explanation.causes = []
    return Moment(
        f"{workload.namespace}/{hpa.hpa['metadata']['name']}",
        format_time(int(at)),
        explanations,
        decision,
        [wording.arithmetic(proposal) for proposal in decision.proposals],
        [*_tolerances(decision), *map(wording.held, decision.holds)],
        list(nearby_rescales(timeline, counts, [decision for decision, _ in looks], at)),
        [f"This is today's spec, with the replica count from {origin}.", *recorder.notes],
    )


def _proposal(
    metric: Metric, reading: Reading, pods: list[Json], replicas: int, tolerance: Tolerance, at: float
) -> Proposal:
    if not metric.is_per_pod and reading.values:
        total = sum(reading.in_thousandths().values())
        return simulation.propose_for_total(metric, total, replicas, replicas, tolerance)
    # Replicas that history has no sample of count as missing pods.
    unsampled = [pods[0] | {"metadata": {"name": f"#{n}"}} for n in range(len(pods), replicas)] if pods else []
    return propose(metric, reading, pods + unsampled, Scale(replicas, (), replicas), tolerance, at)


def _tolerances(decision: Decision) -> Iterator[str]:
    for proposal in decision.proposals:
        if proposal.kept and proposal.replicas == decision.recommended:
            why = "is within the tolerance" if proposal.kept is Kept.TOLERANCE else "has too many pods without a sample"
            yield f"{wording.metric_name(proposal.metric)} {why}"


def _replica_counts(past: Past, hpa: Variant, workload: Workload, point: int) -> tuple[Sequence[int | None], str]:
    if past.replicas[point] is not None:
        return past.replicas, past.replicas_source
    first = past.first_point_with_data()
    if first is None or first > point:
        return [workload.scale.replicas] * past.timeline.points, "today, since history has none"
    run = simulation.simulate(hpa, hpa, past.since(first), simulation.STARTUP_SECONDS, workload.scale.replicas)
    return [*[None] * first, *run.replicas], "a simulation of the hour before, since history has none"


def follow(hpa: Variant, past: Past, counts: Sequence[int | None]) -> Iterator[tuple[Decision | None, Memory]]:
    """Each point's decision, and the memory after it. The count goes as it really went, whatever was decided."""
    spec, memory, measured = hpa.spec, Memory(), simulation.measured_by(hpa, past)
    for point, after in enumerate(counts):
        before, now = counts[point - 1] if point else None, past.timeline.time(point)
        decision = None
        if before is not None:
            proposals = [_recorded_proposal(metric, load, point, before, spec.tolerance) for metric, load in measured]
            decision, _ = decide(spec, before, proposals, memory, now)
            if decision.recommended is not None:
                memory = with_recommendation(memory, spec, decision.recommended, now)
            if after is not None:
                memory = with_rescale(memory, spec, after - before, now)
        yield decision, memory


def _recorded_proposal(metric: Metric, load: Load, point: int, replicas: int, tolerance: Tolerance) -> Proposal:
    total = load.totals[point]
    if total is None:
        return failed(metric, simulation.NO_HISTORY)
    if not metric.is_per_pod:
        return simulation.propose_for_total(metric, total, replicas, replicas, tolerance)
    pods, request = load.pods[point], load.requests[point]
    totals = PodTotals(pods, total, pods * request, missing_requests=(request,) * (replicas - pods))
    return from_pods(metric, totals, replicas, tolerance)


def nearby_rescales(
    timeline: Timeline, counts: Sequence[int | None], decisions: Sequence[Decision | None], at: float
) -> Iterator[Change]:
    for point in range(timeline.point(at - NEARBY_SECONDS), timeline.points):
        before, after = counts[point - 1], counts[point]
        if before is None or after is None or before == after:
            continue
        recent = reversed(decisions[point - _LONGEST_LAG_POINTS : point + 1])
        reason = _reason([decision for decision in recent if decision and decision.current == before], before, after)
        yield Change(format_time(int(timeline.time(point))), before, after, reason)


def _reason(latest_first: Sequence[Decision], before: int, after: int) -> str:
    """Of the decisions shortly before a real rescale, the one that comes closest to it."""

    def goes_that_way(count: int | None) -> bool:
        return count is not None and (count - before) * (after - before) > 0

    rescaling = [decision for decision in latest_first if goes_that_way(decision.desired)]
    if rescaling:
        return wording.summary(min(rescaling, key=lambda decision: abs(decision.desired - after)))
    for decision in latest_first:
        if goes_that_way(decision.recommended):
            return f"the model would still hold the count: {wording.summary(decision)}"
    return "today's spec does not do that on the recorded values"


async def _answer(ours: Ours, recorder: Recorder, source: Source, at: float) -> tuple[Answer[Any], list[Json]]:
    """What the server would have answered, and the pods that it would have been about."""
    request, instant = source.request, Timeline(at, SYNC_SECONDS, 1)
    if not request.is_per_pod:
        answer = await ours.ask(request, at)
        if source.has_default and answer.items:
            snapshot = await _snapshot(answer.steps[0], at)
            has_series = snapshot.series or request.name in snapshot.by_object
            if not has_series and not await recorder.defaults(source, instant):
                answer = replace(answer, notes=[]).failed(NotFound(_NO_DEFAULT))
        return answer, []

    pods = (await recorder.pods(source, instant)).specs
    caller = Caller(request.namespace, tuple(pods))
    answer = Answer(objects=list(pods), rule=source.rule, window=source.window)
    if not pods:
        answer.steps.append(Step(source.rule, source.question, caller, request.namespace, recorder.text(source)))
        return answer.failed(NotFound("no pod of the workload has a sample at that time")), []
    if isinstance(source.rule, Rule):
        answer.steps.append(Step(source.rule, source.question, caller, request.namespace))
        answer.extend(assemble_objects(source.rule, caller.names, await _snapshot(answer.steps[0], at), _NO_DEFAULT))
        return answer, list(pods.values())
    for resource in ("cpu", "memory"):
        half = await source_of(ours, replace(request, metric=resource))
        answer.steps.append(Step(half.rule, half.question, caller, request.namespace))
    cpu, memory = [await _snapshot(step, at) for step in answer.steps]
    for record in map(record_of, pods.values()):
        measured = assemble_pod(record, cpu, memory)
        if isinstance(measured, LeftOut):
            answer.notes.append(Note(record.name, "left out", measured.value))
        else:
            answer.items.append(Usage(request.namespace, record, at, measured.containers))
    return answer, list(pods.values())


async def _snapshot(step: Step, at: float) -> Snapshot:
    backend, query = step.question.backend, step.question.query
    evaluations = [await backend.query(text, backend.tenant(step.home), at) for text in step.texts()]
    if isinstance(step.rule, ScalingRule):
        whole = step.question._replace(query=query._replace(object_label=None))
        return picking.pick(step.rule, query, (await arrange(evaluations[0], whole, [None]))[None], step.caller.names)
    return merge([(await arrange(evaluation, step.question, [None]))[None] for evaluation in evaluations])


class _StoppedClock(Clock):
    def __init__(self, at: float) -> None:
        self._at = at

    def now(self) -> float:
        return self._at


@dataclass(frozen=True, kw_only=True)
class _Answered(Ours):
    """Gives `explain` the answers about past pods, where the providers would look at today's."""

    answers: Mapping[Request, Answer[Any]]

    async def ask(self, request: Request, at: float | None = None) -> Answer[Any]:
        return self.answers[request]
