"""Work that goes on beside requests, and must neither die nor vanish unnoticed."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from adapter.support import telemetry

log = logging.getLogger(__name__)
T = TypeVar("T")

RESTART_SECONDS = 1.0
_detached: set[asyncio.Task[Any]] = set()


def detach(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Starts work whose outcome may find nobody waiting for it any more."""
    task = asyncio.create_task(work)
    _detached.add(task)
    task.add_done_callback(_forget)
    return task


def _forget(task: asyncio.Task[Any]) -> None:
    _detached.discard(task)
    if not task.cancelled():
        task.exception()


async def gather_limited(work: Iterable[Callable[[], Awaitable[T]]], limit: int) -> list[T]:
    """Runs `limit` jobs at a time, and starts no more after the first failure."""
    jobs = enumerate(work)
    results: dict[int, T] = {}

    async def worker() -> None:
        for index, job in jobs:
            results[index] = await job()

    workers = [detach(worker()) for _ in range(limit)]
    try:
        await asyncio.gather(*workers)
    finally:
        for task in workers:
            task.cancel()
    return [results[index] for index in range(len(results))]


class Background:
    """Loops that run until `stop`. One that raises is logged, counted and started again."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def keep(self, name: str, loop: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        telemetry.TASK_RESTARTS.labels(name)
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

    @staticmethod
    async def _supervise(name: str, loop: Callable[[], Awaitable[None]]) -> None:
        this_task = asyncio.current_task()
        while True:
            try:
                await loop()
                log.error("background task %s ended; restarting it", name)
            except (Exception, asyncio.CancelledError):
                if this_task is not None and this_task.cancelling():
                    raise
                log.exception("background task %s failed; restarting it", name)
            telemetry.TASK_RESTARTS.labels(name).inc()
            await asyncio.sleep(RESTART_SECONDS)
