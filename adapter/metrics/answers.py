"""What the three APIs answer, before any wire format. A reason travels with everything that is missing."""

from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import msgspec

from adapter.kube.records import Record
from adapter.kube.resources import Resource
from adapter.prometheus.client import Backend
from adapter.rules.queries import Query

T = TypeVar("T")


class Usage(msgspec.Struct, gc=False):
    """A pod's containers, or a node as one container without a name: (name, cores, bytes)."""

    namespace: str
    record: Record
    time: float
    containers: list[tuple[str, float, float]]


class Value(msgspec.Struct, gc=False):
    """A custom metric of the object `name`, or an external series with `labels`."""

    value: float
    time: float
    name: str = ""
    labels: dict[str, str] | None = None


class Note(NamedTuple):
    subject: str
    outcome: str
    reason: str
    # False where the rule or the object's own state asks for this outcome.
    is_gap: bool = True

    def __str__(self) -> str:
        return f"{self.outcome}: {self.reason}"


class Step(NamedTuple):
    """One rule's part in an answer."""

    rule: str
    backend: Backend
    query: Query


@dataclass(slots=True)
class Answer(Generic[T]):
    """Filled in as the work goes, so that `explain` can show how far a failed request got."""

    items: list[T] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    objects: list[str] = field(default_factory=list)
    resource: Resource | None = None
    window: float = 0.0
