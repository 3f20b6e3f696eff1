"""Work that goes on beside requests, and must neither die nor vanish unnoticed."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

from adapter.support.errors import AdapterError
from adapter.support.logs import limited
from adapter.support.telemetry import Telemetry

log = logging.getLogger(__name__)
T = TypeVar("T")

RESTART_SECONDS = 1.0


def spawn(name: str, work: Coroutine[Any, Any, T], *, awaited: bool = False) -> asyncio.Task[T]:
    """Starts a task whose failure is logged. The caller keeps the task for as long as it should run.

    With `awaited`, callers are meant to get its result, so an error that was raised on purpose is theirs to report.
    """

    def report(task: asyncio.Task[T]) -> None:
        error = None if task.cancelled() else task.exception()
        if error and not (awaited and isinstance(error, AdapterError)):
            log.error("background task %s failed", name, exc_info=error, extra=limited("task", name))

    task = asyncio.create_task(work, name=name)
    task.add_done_callback(report)
    return task


async def gather_limited(work: Sequence[Callable[[], Awaitable[T]]], limit: int) -> list[T]:
    """Runs `limit` jobs at a time, and starts no more after the first failure."""
    if len(work) <= 1 or limit == 1:
        return [await job() for job in work]
    jobs = enumerate(work)
    results: dict[int, T] = {}

    async def worker() -> None:
        for index, job in jobs:
            results[index] = await job()

    workers = [spawn("worker", worker(), awaited=True) for _ in range(min(limit, len(work)))]
    try:
        await asyncio.gather(*workers)
    finally:
        for task in workers:
            task.cancel()
    return [results[index] for index in range(len(results))]


class Background:
    """Loops that run until `stop`. One that raises is logged, counted and started again."""

    def __init__(self, telemetry: Telemetry) -> None:
        self._restarts = telemetry.counter(
            "metrics_adapter_task_restarts", "Background tasks that failed and restarted.", ["task"]
        )
        self._tasks: set[asyncio.Task[None]] = set()

    def keep(self, name: str, loop: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        self._restarts.labels(name)
        task = asyncio.create_task(self._supervise(name, loop), name=name)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def every(self, seconds: float, name: str, step: Callable[[], object]) -> None:
        async def loop() -> None:
            while True:
                await asyncio.sleep(seconds)
                if isinstance(outcome := step(), Awaitable):
                    await outcome

        self.keep(name, loop)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _supervise(self, name: str, loop: Callable[[], Awaitable[None]]) -> None:
        this_task = asyncio.current_task()
        while True:
            try:
                await loop()
                log.error("background task %s ended; restarting it", name, extra=limited("task", name))
            except (Exception, asyncio.CancelledError):
                if this_task is not None and this_task.cancelling():
                    raise
                log.exception("background task %s failed; restarting it", name, extra=limited("task", name))
            self._restarts.labels(name).inc()
            await asyncio.sleep(RESTART_SECONDS)
