"""The measurements, each of one adapter on a lab that is already filled."""

import asyncio
import contextlib
import itertools
import statistics
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lab import workloads
from lab.adapters import COMMAND, Adapter
from lab.bench import dataset
from lab.bench.dataset import Deployment
from lab.bench.load import APIS, HPA_PERIOD, HPA_WORKERS, Load, endless, steady, sweep
from lab.cluster import Cluster
from lab.prometheus import Prometheus

RULES = Path(__file__).with_name("rules.yaml")
Figures = dict[str, float]

TOPS_PER_START = 3


@dataclass(frozen=True)
class Contender:
    name: str
    command: Sequence[str] = COMMAND
    flags: Sequence[str] = ()


@dataclass
class Bench:
    cluster: Cluster
    prometheus: Prometheus
    kubeconfig: Path
    deployments: list[Deployment]

    @contextlib.asynccontextmanager
    async def _started(self, contender: Contender) -> AsyncIterator[tuple[Adapter, Load, float]]:
        """A new adapter, and the seconds to its first custom metric."""
        started = time.perf_counter()
        flags = [f"--config={RULES}", f"--prometheus-url={self.prometheus.url}", *contender.flags]
        adapter = Adapter(self.cluster, self.kubeconfig, *flags, command=contender.command)
        load, first, status = Load(adapter), self.deployments[0], 0
        try:
            while status != 200:
                if adapter.process.popen.poll() is not None or time.perf_counter() - started > 300:
                    raise RuntimeError(f"{contender.name} did not start:\n{adapter.process.log()[-2000:]}")
                await asyncio.sleep(0.05)
                with contextlib.suppress(OSError, EOFError):
                    status, body = await load.ask(first, "custom")
            took = time.perf_counter() - started
            first.check("custom", body)
            async with load.probing():
                await asyncio.to_thread(adapter.wait_until_ready, 300)
                await asyncio.to_thread(adapter.register, [("metrics.k8s.io", "v1beta1")])
            yield adapter, load, took
        finally:
            load.close()
            adapter.stop()

    async def figures(self, contender: Contender, starts: int) -> Figures:
        """Cold figures are the mean over fresh starts. The last start goes on to the steady ones."""
        samples: defaultdict[str, list[float]] = defaultdict(list)
        for start in range(starts):
            async with self._started(contender) as (adapter, load, took):
                samples["start"].append(took)
                async with load.probing():
                    for api in APIS:
                        await self._cool_down(start, starts)
                        samples[f"sweep_{api}"].append((await load.run(sweep(self.deployments, api), HPA_WORKERS))[0])
                    for _ in range(TOPS_PER_START):
                        await self._cool_down(len(samples["top"]), starts * TOPS_PER_START)
                        samples["top"].append(await asyncio.to_thread(self._top))
                load.check_answers()
                if start == starts - 1:
                    for key, value in (await self._warm_figures(adapter, load)).items():
                        samples[key].append(value)
                samples["memory"].append(adapter.process.memory_mib("VmHWM"))
                samples["probe"].append(load.slowest_probe * 1000)
                print(", ".join(f"{key} {each[-1]:.2f}" for key, each in samples.items()), flush=True)
        return {key: (max if key in ("memory", "probe") else statistics.mean)(each) for key, each in samples.items()}

    async def cold_sweep(self, contender: Contender) -> float:
        async with self._started(contender) as (_, load, _):
            await self._cool_down(0, 1)
            took = (await load.run(sweep(self.deployments, "resource"), HPA_WORKERS))[0]
            load.check_answers()
            return took

    async def _cool_down(self, run: int, runs: int) -> None:
        """Waits until no result is left to reuse, and spreads the runs evenly over Prometheus's collection cycle.

        One garbage collection costs more than a whole sweep, and left alone it falls in the same step of every start.
        """
        await asyncio.gather(asyncio.sleep(6), asyncio.to_thread(self.prometheus.fill_heap, (run + 0.5) / runs))

    def _top(self) -> float:
        started = time.perf_counter()
        done = self.cluster.kubectl("top", "pods", "-A", "--no-headers")
        took = time.perf_counter() - started
        shown = {name: memory for _, name, _, memory in map(str.split, done.stdout.splitlines())}
        expected = {name: number + 30 for each in self.deployments for name, number in each.pods().items()}
        # prometheus-adapter counts the finished init container's 1 MiB.
        if shown.keys() != expected.keys() or any(
            int(shown[name][:-2]) - n not in (0, 1) for name, n in expected.items()
        ):
            raise RuntimeError(f"kubectl top showed {len(shown)} pods, or wrong values: {done.stderr}")
        return took

    async def _warm_figures(self, adapter: Adapter, load: Load) -> Figures:
        processes = {
            "adapter": adapter.process,
            "prometheus": self.prometheus.process,
            "apiserver": self.cluster.processes["kube-apiserver"],
        }
        async with load.probing():
            idle = self.prometheus.process.cpu_seconds()
            await load.run(steady(self.deployments[:1], 60 // HPA_PERIOD + 1), HPA_WORKERS)
            one_hpa = self.prometheus.process.cpu_seconds() - idle
            await load.run(steady(self.deployments, 1), HPA_WORKERS)
            before = {name: process.cpu_seconds() for name, process in processes.items()}
            took, latencies = await load.run(steady(self.deployments, 60 // HPA_PERIOD), HPA_WORKERS)
            cpu = {f"cpu_{name}": process.cpu_seconds() - before[name] for name, process in processes.items()}
            flood_took, flood = await load.run(endless(self.deployments), workers=32, seconds=15)
        load.check_answers()
        return cpu | {
            "cpu": sum(cpu.values()),
            "minute": took,
            "one_hpa": one_hpa,
            "p50": statistics.median(latencies) * 1000,
            "p99": statistics.quantiles(latencies, n=100)[98] * 1000,
            "rate": len(flood) / flood_took,
        }

    async def soak(self, minutes: int) -> list[float]:
        """Resident memory after each minute of steady load, while five pods a second come and five go."""
        async with self._started(Contender("metrics-adapter")) as (adapter, load, _):
            churn, memory = asyncio.create_task(self._churn()), []
            for minute in range(1, minutes + 1):
                await load.run(steady(self.deployments, 60 // HPA_PERIOD), HPA_WORKERS)
                load.check_answers()
                if churn.done():
                    churn.result()
                memory.append(adapter.process.memory_mib())
                print(f"minute {minute}: {memory[-1]:.1f} MiB", flush=True)
            churn.cancel()
            return memory

    async def _churn(self) -> None:
        alive: deque[dict[str, object]] = deque()

        def replace_one(number: int, owner: Deployment) -> None:
            name = f"{dataset.EXTRA}{number}"
            alive.append(workloads.pod(owner.namespace, name, owner.labels | {"unique": name}, dataset.SPEC))
            self.prometheus.write(dataset.pod_series(owner.namespace, name, 1, 0, since=-90, until=30))
            self.cluster.apply(alive[-1])
            if len(alive) > 100:
                self.cluster.delete(alive.popleft())

        for number, owner in enumerate(itertools.cycle(self.deployments)):
            await asyncio.gather(asyncio.to_thread(replace_one, number, owner), asyncio.sleep(0.2))
