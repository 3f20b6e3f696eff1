"""Sends HPAs' requests as the aggregator would. Answers are checked after the clock stops."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Iterable, Sequence

from lab.adapters import Adapter
from lab.bench.client import Client
from lab.bench.dataset import Deployment
from lab.cluster import tls

APIS = ("resource", "custom")
HPA_PERIOD = 15
HPA_WORKERS = 5
# Not in system:masters, so each of its requests needs a SubjectAccessReview.
_IDENTITY = [
    ("X-Remote-User", "system:serviceaccount:kube-system:horizontal-pod-autoscaler"),
    ("X-Remote-Group", "system:serviceaccounts"),
    ("X-Remote-Group", "system:authenticated"),
    ("Accept", "application/json"),
]

# When it is due, in seconds from the start; who asks; and of which APIs.
Turn = tuple[float, Deployment, Sequence[str]]


class Load:
    def __init__(self, adapter: Adapter) -> None:
        self._client = Client(adapter.port, tls(pair=adapter.cluster.proxy_pair), _IDENTITY)
        self._answers: list[tuple[Deployment, str, int, bytes]] = []
        self.slowest_probe = 0.0

    def close(self) -> None:
        self._client.close()

    async def ask(self, deployment: Deployment, api: str) -> tuple[int, bytes]:
        return await self._client.get(deployment.path(api))

    async def run(self, turns: Iterable[Turn], workers: int, seconds: float = 3600) -> tuple[float, list[float]]:
        """How long it all took, and each request's latency."""
        queue, latencies, started = iter(turns), [], time.perf_counter()

        async def worker() -> None:
            for due, deployment, apis in queue:
                if (elapsed := time.perf_counter() - started) > seconds:
                    return
                if due > elapsed:
                    await asyncio.sleep(due - elapsed)
                for api in apis:
                    sent = time.perf_counter()
                    self._answers.append((deployment, api, *await self.ask(deployment, api)))
                    latencies.append(time.perf_counter() - sent)

        await asyncio.gather(*(worker() for _ in range(workers)))
        return time.perf_counter() - started, latencies

    def check_answers(self) -> None:
        for deployment, api, status, body in set(self._answers):
            if status != 200:
                raise RuntimeError(f"{deployment.path(api)} answered {status}: {body[:300]!r}")
            deployment.check(api, body)
        self._answers.clear()

    @contextlib.asynccontextmanager
    async def probing(self) -> AsyncIterator[None]:
        """Times /livez as the kubelet would, to show any step that blocks the adapter's event loop."""

        async def probe() -> None:
            while True:
                sent = time.perf_counter()
                if (answer := await self._client.get("/livez"))[0] != 200:
                    raise RuntimeError(f"/livez answered {answer}")
                self.slowest_probe = max(self.slowest_probe, time.perf_counter() - sent)
                await asyncio.sleep(0.1)

        task = asyncio.create_task(probe())
        try:
            yield
            if task.done():
                task.result()
        finally:
            task.cancel()


def sweep(deployments: Sequence[Deployment], api: str) -> Iterable[Turn]:
    return ((0.0, each, [api]) for each in deployments)


def steady(deployments: Sequence[Deployment], rounds: int) -> Iterable[Turn]:
    spacing = HPA_PERIOD / len(deployments)
    return ((index * spacing, each, APIS) for index, each in enumerate(list(deployments) * rounds))


def endless(deployments: Sequence[Deployment]) -> Iterable[Turn]:
    return ((0.0, each, APIS) for each in itertools.cycle(deployments))
