import argparse
import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import uvloop

from lab.adapters import service_account
from lab.bench import catalog, dataset, report
from lab.bench.measure import RULES, Bench, Contender
from lab.cluster import Cluster
from lab.prometheus import Prometheus
from lab.scratch import scratch
from lab.tools import ROOT

OURS = Contender("metrics-adapter")
CHART = ROOT / ".lab" / "performance.svg"


@contextlib.contextmanager
def filled_lab(pods: int, filler: int) -> Iterator[Bench]:
    print(f"Building a cluster of {pods:,} pods and {pods * (6 + filler):,} series", flush=True)
    with scratch() as (folder, cleanup):
        cluster = Cluster(folder)
        cleanup.callback(cluster.stop)
        cluster.start()
        prometheus = Prometheus(folder / "prometheus")
        cleanup.callback(prometheus.stop)
        deployments = dataset.build(cluster, prometheus, pods, filler)
        yield Bench(cluster, prometheus, service_account(cluster), deployments)


def peer_at(path: Path) -> Contender:
    return Contender("prometheus-adapter", [str(path.resolve())], ["--client-qps=5000", "--client-burst=5000"])


def compare(pods: int, peer: Path | None) -> None:
    baseline = peer_at(peer) if peer else Contender("sharing off", flags=["--metrics-cache-ttl=0"])
    columns = {}
    with filled_lab(pods, filler=30) as bench:
        for contender in (baseline, OURS):
            print(f"Measuring {contender.name}", flush=True)
            columns[contender.name] = uvloop.run(bench.figures(contender, starts=5))
    CHART.write_text(report.chart(columns))
    print(f"\n{report.table(columns, ratios=True, targets=peer is not None)}\n\nThe chart is in {CHART}")


def scale(sizes: list[int]) -> None:
    columns = {}
    for pods in sizes:
        with filled_lab(pods, filler=0) as bench:
            listed = replace(bench, deployments=sorted(bench.deployments, key=lambda each: each.number))
            figures = uvloop.run(listed.figures(OURS, starts=1))
            for key, contender in (
                ("shuffled", OURS),
                ("shuffled_15", replace(OURS, flags=["--metrics-cache-ttl=15s"])),
            ):
                figures[key] = uvloop.run(bench.cold_sweep(contender))
            columns[f"{pods:,} pods"] = figures
    print(f"\n{report.table(columns)}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m lab.bench")
    parser.add_argument("run", choices=["compare", "scale", "soak", "catalog"])
    parser.add_argument("--pods", type=int, help="default: 10000; for scale, 1000, 10000 and 100000")
    parser.add_argument("--peer", type=Path, help="a prometheus-adapter binary")
    parser.add_argument("--rules", type=Path, default=RULES, help="for catalog: a file of catch-all rules")
    arguments = parser.parse_args()
    if arguments.peer and not arguments.peer.is_file():
        parser.error(f"there is no file {arguments.peer}")
    if arguments.pods is not None and arguments.pods < 100:
        parser.error("--pods must be at least 100")
    try:
        if arguments.run == "compare":
            compare(arguments.pods or 10_000, arguments.peer)
        elif arguments.run == "scale":
            scale([arguments.pods] if arguments.pods else [1000, 10_000, 100_000])
        elif arguments.run == "catalog":
            with filled_lab(100, filler=0) as bench:
                contenders = [peer_at(arguments.peer), OURS] if arguments.peer else [OURS]
                catalog.measure(bench, contenders, arguments.rules.resolve())
        else:
            with filled_lab(arguments.pods or 10_000, filler=30) as bench:
                uvloop.run(bench.soak(minutes=10))
    except KeyboardInterrupt:
        return 130
    return 0


sys.exit(main())
