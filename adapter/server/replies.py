"""A reply before it is written: content negotiation, ETags and Status errors. Only JSON is offered."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import msgspec

from adapter.support.errors import NotAcceptable, StatusError, TooManyRequests

JSON = "application/json"
TEXT = "text/plain; charset=utf-8"

# What a client may ask for beside plain JSON: (as, g, v).
Shape = tuple[str, str, str]
PLAIN: Shape = ("", "", "")


@dataclass(slots=True)
class Reply:
    # A large body comes in parts, so that no step copies or compresses all of it at once.
    parts: list[bytes]
    content_type: str = JSON
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


def json_reply(body: object, content_type: str = JSON) -> Reply:
    return Reply([msgspec.json.encode(body)], content_type)


def digest(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest().upper()


def with_etag(reply: Reply, if_none_match: str) -> Reply:
    etag = f'"{digest(b"".join(reply.parts))}"'
    headers = {"ETag": etag, "Vary": "Accept", "Cache-Control": "public"}
    unchanged = etag in (each.strip() for each in if_none_match.split(","))
    return Reply([] if unchanged else reply.parts, reply.content_type, 304 if unchanged else 200, headers)


def status_reply(error: StatusError) -> Reply:
    body: dict[str, Any] = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
    body |= {"message": error.message.encode(errors="replace").decode(), "reason": error.reason}
    if error.details is not None:
        body["details"] = dict(error.details)
    reply = json_reply(body | {"code": error.code})
    reply.status = error.code
    # On any other error, Retry-After would keep one of the five HPA workers waiting.
    if isinstance(error, TooManyRequests):
        reply.headers["Retry-After"] = "1"
    return reply


def negotiate(accept: str, offered: Collection[Shape] = ()) -> Shape:
    for shape in _acceptable_shapes(accept[:1024]):
        if shape == PLAIN or shape in offered:
            return shape
    raise NotAcceptable(f"406: Not Acceptable\n\nAvailable representations: {JSON}", details={})


@lru_cache(maxsize=64)
def _acceptable_shapes(accept: str) -> list[Shape]:
    ranked: list[tuple[float, int, int, Shape]] = []
    for clause in (accept.strip() or JSON).split(","):
        media, *rest = (part.strip() for part in clause.split(";"))
        parameters = {key.strip(): value.strip() for key, _, value in (part.partition("=") for part in rest)}
        try:
            weight = float(parameters.get("q", "1"))
        except ValueError:
            continue
        if media.lower() in (JSON, "application/*", "*/*") and weight > 0:
            shape = parameters.get("as", ""), parameters.get("g", ""), parameters.get("v", "")
            ranked.append((-weight, media.count("*"), len(ranked), shape))
    return [shape for *_, shape in sorted(ranked)]
