"""What is remembered of an object: a few hundred bytes, with the parts that siblings have in common shared."""

import enum
import sys
from functools import lru_cache

import msgspec


class Role(enum.Enum):
    """How a container counts in its pod's metrics."""

    RUNNING = enum.auto()
    # A regular container or sidecar that is waiting or has exited. Its samples are reported.
    STOPPED = enum.auto()
    FINISHED_INIT = enum.auto()


Containers = tuple[tuple[str, Role], ...]


class Record(msgspec.Struct, gc=False):
    name: str
    labels: dict[str, str]
    # Pods only: the containers that a PodMetrics lists, or None unless the pod is Running.
    containers: Containers | None = None
    # Nodes only.
    addresses: tuple[str, ...] = ()


# Siblings arrive together, in a list as in a rollout. A larger cache would mostly keep the labels of dead pods.
@lru_cache(maxsize=256)
def _shared_labels(items: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return {sys.intern(key): value for key, value in items}


@lru_cache(maxsize=4096)
def _shared_containers(containers: Containers) -> Containers:
    return containers


class Metadata(msgspec.Struct, gc=False):
    name: str = ""
    namespace: str = ""
    labels: dict[str, str] | None = None


class Object(msgspec.Struct, gc=False):
    metadata: Metadata

    def record(self) -> Record:
        return Record(self.metadata.name, _shared_labels(tuple((self.metadata.labels or {}).items())))


class _Container(msgspec.Struct, rename="camel", gc=False):
    name: str
    restart_policy: str = ""


class _PodSpec(msgspec.Struct, rename="camel", gc=False):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    ephemeral_containers: tuple[_Container, ...] = ()


class _Present(msgspec.Struct, gc=False):
    pass


class _State(msgspec.Struct, gc=False):
    running: _Present | None = None
    waiting: _Present | None = None
    terminated: _Present | None = None


class _ContainerStatus(msgspec.Struct, gc=False):
    name: str
    state: _State | None = None


class _PodStatus(msgspec.Struct, rename="camel", gc=False):
    phase: str = ""
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()
    ephemeral_container_statuses: tuple[_ContainerStatus, ...] = ()


class Pod(Object, gc=False):
    spec: _PodSpec = msgspec.field(default_factory=_PodSpec)
    status: _PodStatus = msgspec.field(default_factory=_PodStatus)

    def record(self) -> Record:
        record = super().record()
        if self.status.phase == "Running":
            record.containers = _shared_containers(self._containers())
        return record

    def _containers(self) -> Containers:
        spec, status = self.spec, self.status
        statuses = status.container_statuses + status.init_container_statuses + status.ephemeral_container_statuses
        running = {each.name for each in statuses if each.state and each.state.running}
        stopped = {each.name for each in statuses if each.state and (each.state.waiting or each.state.terminated)}
        listed = []
        for container in spec.containers:
            listed.append((container.name, Role.STOPPED if container.name in stopped else Role.RUNNING))
        for container in spec.init_containers:
            if container.restart_policy == "Always":
                listed.append((container.name, Role.STOPPED if container.name in stopped else Role.RUNNING))
            else:
                listed.append((container.name, Role.RUNNING if container.name in running else Role.FINISHED_INIT))
        listed += [(each.name, Role.RUNNING) for each in spec.ephemeral_containers if each.name in running]
        return tuple(listed)


class _Address(msgspec.Struct, gc=False):
    address: str = ""


class _NodeStatus(msgspec.Struct, gc=False):
    addresses: tuple[_Address, ...] = ()


class Node(Object, gc=False):
    status: _NodeStatus = msgspec.field(default_factory=_NodeStatus)

    def record(self) -> Record:
        record = super().record()
        record.addresses = tuple(each.address for each in self.status.addresses if each.address)
        return record
