"""The real HPA controller as the source of load.

Each run has a new controller and makes new HPAs. The controller first turns to an HPA one period after it
appears. So the order and the moments of their making set the shape, and a run can start its adapter meanwhile.

The aggregator's audit log times each request. That is the same clock for any adapter, it leaves out the controller's
rate limiter, and its cost falls on the API server, whose CPU is not counted.
"""

import asyncio
import json
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from lab import workloads
from lab.bench import dataset
from lab.bench.client import HPA_USER
from lab.bench.dataset import Deployment
from lab.bench.etcd import Template
from lab.bench.shapes import PERIOD_SECONDS, Shape, Traffic
from lab.cluster import Cluster, https
from lab.processes import Process, free_port
from lab.tools import program

_API_OF_GROUP = {"metrics.k8s.io": "resource", "custom.metrics.k8s.io": "custom"}
_DURATION = "horizontal_pod_autoscaler_controller_reconciliation_duration_seconds"


class AuditedCluster(Cluster):
    """Its API server logs the HPA controller's requests for metrics."""

    @property
    def audit_log(self) -> Path:
        return self.folder / "audit.log"

    def _run(self, name: str, *arguments: str) -> None:
        if name == "kube-apiserver":
            rule = {"level": "Metadata", "users": [HPA_USER], "resources": [{"group": g} for g in _API_OF_GROUP]}
            policy = workloads.make("audit.k8s.io/v1", "Policy", "hpa", omitStages=["RequestReceived"], rules=[rule])
            policy_file = self.folder / "audit-policy.json"
            policy_file.write_text(json.dumps(policy))
            log = (f"--audit-log-path={self.audit_log}", "--audit-log-maxsize=10000")
            arguments += (f"--audit-policy-file={policy_file}", *log)
        super()._run(name, *arguments)


class Totals(NamedTuple):
    reconciliations: float
    failures: float
    seconds: float
    audit_bytes: int


class Controller:
    def __init__(self, cluster: AuditedCluster, deployments: Sequence[Deployment]) -> None:
        self._cluster, self._deployments = cluster, deployments
        self._process: Process | None = None
        self._port, self._runs = free_port(), 0
        self._http = https(f"https://127.0.0.1:{self._port}")
        dataset.store_deployments(cluster, deployments)
        first = deployments[0]
        metrics = workloads.cpu_metric(80), workloads.named_metric("Pods", dataset.METRIC, "50")
        hpa = workloads.hpa(first.namespace, first.name, *metrics, most=first.replicas)
        # It works out every metric, and never scales.
        hpa["spec"]["minReplicas"] = first.replicas
        self._hpas = Template(cluster, hpa)

    def restart(self, shape: Shape) -> None:
        self.stop()
        self._runs += 1
        command = [
            program("kube-controller-manager"),
            f"--kubeconfig={self._cluster.kubeconfig}",
            "--leader-elect=false",
            "--bind-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--authorization-always-allow-paths=/metrics",
            "--use-service-account-credentials",
            "--controllers=horizontal-pod-autoscaler-controller",
            "--v=1",
            *([] if shape.rate_limited else ["--kube-api-qps=5000", "--kube-api-burst=5000"]),
        ]
        log = self._cluster.folder / f"controller-{self._runs}.log"
        process = self._process = Process(command, log)
        process.wait_until(lambda: any("are synced" in line and "HPA" in line for line in process.log().splitlines()))

    def stop(self) -> None:
        if self._process:
            self._process.stop()

    async def make_hpas(self, shape: Shape) -> None:
        """One at a time. A batch has one revision, so a watch that resumes in its middle would lose the rest."""
        copies = [self._deployments[0].renaming(deployment) for deployment in shape.order(self._deployments)]
        started, gap = time.monotonic(), PERIOD_SECONDS / len(copies) if shape.staggered else 0
        for place, copy in enumerate(copies):
            await asyncio.sleep(started + gap * place - time.monotonic())
            await asyncio.to_thread(self._hpas.store, [copy])

    def remove_hpas(self) -> None:
        self._hpas.remove("")

    def totals(self) -> Totals:
        audit_log = self._cluster.audit_log
        audit_bytes = audit_log.stat().st_size if audit_log.exists() else 0
        lines = [line for line in self._http.get("/metrics").text.splitlines() if line.startswith(_DURATION)]
        samples = [sample for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples]
        counts = [sample for sample in samples if sample.name.endswith("_count")]
        return Totals(
            sum(sample.value for sample in counts),
            sum(sample.value for sample in counts if sample.labels["error"] != "none"),
            sum(sample.value for sample in samples if sample.name.endswith("_sum")),
            audit_bytes,
        )

    def checked_traffic(self, start: Totals, before: Totals, after: Totals) -> Traffic:
        """The warm-up lasts from `start` to `before`."""
        reconciliations = after.reconciliations - before.reconciliations
        if not reconciliations or after.failures > start.failures:
            log = self._process.log()[-1500:] if self._process else ""
            raise RuntimeError(
                f"{after.failures - start.failures:g} of {reconciliations:g} reconciliations failed\n{log}"
            )
        self._check_statuses(reconciliations)
        warm_up = [seconds for times in self._request_seconds(start, before).values() for seconds in times]
        wait = (after.seconds - before.seconds) / reconciliations
        return Traffic(reconciliations, wait, self._request_seconds(before, after), warm_up)

    def _request_seconds(self, before: Totals, after: Totals) -> dict[str, list[float]]:
        request_seconds: dict[str, list[float]] = {api: [] for api in dataset.APIS}
        with self._cluster.audit_log.open("rb") as audit_log:
            audit_log.seek(before.audit_bytes)
            lines = audit_log.read(after.audit_bytes - before.audit_bytes).split(b"\n")
        for event in map(json.loads, lines[:-1]):
            received, done = (datetime.fromisoformat(event[f"{at}Timestamp"]) for at in ("requestReceived", "stage"))
            request_seconds[_API_OF_GROUP[event["objectRef"]["apiGroup"]]].append((done - received).total_seconds())
        return request_seconds

    def _check_statuses(self, reconciliations: float) -> None:
        by_name = {deployment.name: deployment for deployment in self._deployments}
        hpas = self._cluster.get("/apis/autoscaling/v2/horizontalpodautoscalers")["items"]
        reconciled = [hpa for hpa in hpas if hpa["status"].get("conditions")]
        if len(reconciled) < min(reconciliations, len(hpas)):
            raise RuntimeError(f"only {len(reconciled)} HPAs have a status after {reconciliations:g} reconciliations")
        for hpa in reconciled:
            if not dataset.shows_right_values(hpa, by_name[hpa["spec"]["scaleTargetRef"]["name"]]):
                raise RuntimeError(f"the HPA {hpa['metadata']['name']} shows wrong values: {hpa['status']}")
