"""What it costs to learn 2,000 metric names, as the series behind them multiply."""

import time
from collections.abc import Sequence
from pathlib import Path

from lab.adapters import Adapter
from lab.bench.measure import Bench, Contender
from lab.processes import wait_for
from lab.prometheus import Series

NAMES = 2000
PODS = (2, 20, 200)


def measure(bench: Bench, contenders: Sequence[Contender], rules: Path) -> None:
    print("| Series | Adapter | Start to a full catalog | CPU of Prometheus | Peak memory |\n|---|---|---|---|---|")
    for written, pods in zip((0, *PODS), PODS, strict=False):
        bench.prometheus.write(
            Series(f"wide_{name:04}", {"namespace": "wide", "pod": f"pod-{pod}"}, 1, since=-60, step=60, until=600)
            for name in range(NAMES)
            for pod in range(written, pods)
        )
        for contender in contenders:
            print(f"| {NAMES * pods:,} | {contender.name} | {_start(bench, contender, rules)} |", flush=True)


def _start(bench: Bench, contender: Contender, rules: Path) -> str:
    started, idle = time.perf_counter(), bench.prometheus.process.cpu_seconds()
    flags = [f"--config={rules}", f"--prometheus-url={bench.prometheus.url}", *contender.flags]
    adapter = Adapter(bench.cluster, bench.kubeconfig, *flags, command=contender.command)

    def is_complete() -> bool:
        return adapter.admin.get("/apis/custom.metrics.k8s.io/v1beta1").text.count('"pods/wide_') == NAMES

    try:
        wait_for(is_complete, f"{contender.name} to list every name", 300)
        took, cpu = time.perf_counter() - started, bench.prometheus.process.cpu_seconds() - idle
        return f"{took:.1f} s | {cpu:.2f} s | {adapter.process.memory_mib('VmHWM'):.0f} MiB"
    finally:
        adapter.stop()
