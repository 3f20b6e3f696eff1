"""Encodes an answer once while its numbers stay the same, as when an HPA asks for CPU and then for memory."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Any

from adapter.metrics.answers import Answer
from adapter.server.replies import Reply
from adapter.server.requests import Target
from adapter.support.cache import Cache

MAX_ITEMS = 100
MAX_KEPT_KIB = 24_000
KEEP_SECONDS = 5.0

_replies: Cache[Hashable, tuple[list[Any], float, Reply]] = Cache(MAX_KEPT_KIB)


async def encoded(target: Target, answer: Answer[Any], encode: Callable[[], Awaitable[Reply]]) -> Reply:
    """The answer has been worked out afresh, so a reply that is reused is no older than a new one."""
    key = (target.path, *target.query.items())
    if (kept := _replies.get(key)) and kept[0] == answer.items and kept[1] == answer.window:
        return kept[2]
    reply = await encode()
    if len(answer.items) <= MAX_ITEMS:
        size = len(target.path) + sum(len(name) + len(value) for name, value in target.query.items())
        weight = 1 + (size + sum(map(len, reply.parts))) // 1000 + len(answer.items) // 2
        _replies.put(key, (answer.items, answer.window, reply), KEEP_SECONDS, weight)
    return reply
