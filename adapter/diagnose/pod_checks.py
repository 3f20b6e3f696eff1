"""Pods that the HPA controller would discard, or that make it give up on a metric."""

import time
from collections import defaultdict
from datetime import datetime

from adapter.diagnose.asking import Reading, Request
from adapter.diagnose.cluster import Fault, Json
from adapter.diagnose.findings import Examined
from adapter.diagnose.terminal import some
from adapter.kube.resources import RESOURCE_GROUP

# The controller's defaults. For this long, a pod with no metrics is merely new.
START_UP_SECONDS = 300
READINESS_DELAY_SECONDS = 30


def name_of(pod: Json) -> str:
    return str(pod["metadata"]["name"])


def condition(item: Json, kind: str) -> Json:
    return next((each for each in item.get("status", {}).get("conditions") or () if each["type"] == kind), {})


def _unix(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def is_new(pod: Json) -> bool:
    since = pod["status"].get("startTime") or condition(pod, "PodScheduled").get("lastTransitionTime")
    return time.time() - _unix(since or pod["metadata"]["creationTimestamp"]) < START_UP_SECONDS


def counted_pods(pods: list[Json]) -> list[Json]:
    """The controller ignores the rest."""
    return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"] and pod["status"]["phase"] != "Failed"]


def check_requests(report: Examined, request: Request, pods: list[Json]) -> bool:
    """One container without the request, in any selected pod, fails a Utilization target."""
    lacking, absent = defaultdict(list), []
    for pod in pods:
        spec = pod["spec"]
        sidecars = [each for each in spec.get("initContainers", ()) if each.get("restartPolicy") == "Always"]
        containers = [each for each in (*spec["containers"], *sidecars) if request.container in ("", each["name"])]
        if not containers:
            absent.append(name_of(pod))
        if request.needs_requests and (request.container or not spec.get("resources", {}).get("requests")):
            for container in containers:
                if request.metric not in container.get("resources", {}).get("requests", {}):
                    lacking[container["name"]].append(name_of(pod))
    for container, names in lacking.items():
        cause = f"Container {container} has no {request.metric} request ({some(names, 3)}), so it has no utilization."
        report.add(Fault("requests", cause, f"Set resources.requests.{request.metric} on it, or use AverageValue."))
    if absent:
        cause = f"There is no container {request.container} in {some(absent, 3)}."
        report.add(Fault("requests", cause, "Correct the container name in the HPA's metric."))
    return not absent


def check_samples(report: Examined, request: Request, pods: list[Json], reading: Reading) -> None:
    by_problem: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for pod in counted_pods(pods):
        if pod["status"]["phase"] == "Pending" or (problem := _problem(request, pod, reading)) is None:
            continue
        if is_new(pod):
            report.note(f"{name_of(pod)} is still starting, and does not count for {request.metric} yet.")
        else:
            by_problem[problem].append(name_of(pod))
    for (why, fix), names in by_problem.items():
        cause = f"For {request.metric}, the controller discards {len(names)} of {len(pods)} pods ({some(names, 3)}): "
        report.add(Fault("pods", f"{cause}{why}.", fix))


def _problem(request: Request, pod: Json, reading: Reading) -> tuple[str, str] | None:
    name, ready, started = name_of(pod), condition(pod, "Ready"), pod["status"].get("startTime")
    if name in reading.discarded:
        return reading.discarded[name], "Serve metrics.k8s.io with metrics-adapter, which gives every container both."
    if pod["status"]["phase"] == "Succeeded":
        return "they have completed, and so count as missing", "Delete them, or narrow the workload's selector."
    if name not in reading.values:
        return "they have no sample", "Check that Prometheus scrapes them; `metrics-adapter explain` shows the query."
    if (request.group, request.metric) == (RESOURCE_GROUP, "cpu"):
        changed = ready.get("lastTransitionTime")
        never_ready = not ready or not started
        if ready.get("status") == "False" and started and changed:
            never_ready = _unix(changed) < _unix(started) + READINESS_DELAY_SECONDS
        if never_ready:
            return (
                "they have never been Ready",
                "Find out why their readiness probe fails, with `kubectl describe pod`.",
            )
    return None


def check_pending(report: Examined, pods: list[Json], limit: Fault | None) -> None:
    """`limit` is what stops the cluster autoscaler, if anything is known to."""
    pending = [pod for pod in counted_pods(pods) if pod["status"]["phase"] == "Pending"]
    unplaced = [pod for pod in pending if not pod["spec"].get("nodeName")]
    if limit and unplaced:
        names = some([name_of(pod) for pod in unplaced], 3)
        report.add(Fault(limit.check, f"No node has room for {names}, and {limit.cause}", limit.fix))
        pending = [pod for pod in pending if pod not in unplaced]
    if stuck := [pod for pod in pending if not is_new(pod)]:
        why = condition(stuck[0], "PodScheduled").get("message", "")
        cause = f"Pending for over five minutes: {some([name_of(pod) for pod in stuck], 3)}. {why}".strip()
        fix = "See `kubectl describe pod`."
        if stuck[0] in unplaced:
            fix = "Add nodes or lower the requests. With --prometheus-url, doctor checks the cluster autoscaler too."
        report.add(Fault("pending", cause, fix))
    elif pending:
        report.note(f"Pending for less than five minutes: {some([name_of(pod) for pod in pending], 3)}.")
