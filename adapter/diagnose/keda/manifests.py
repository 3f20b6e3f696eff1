"""Reads KEDA's objects from YAML files, as written by hand or saved from `kubectl get -o yaml`."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import yaml

from adapter.rules import documents
from adapter.rules.problems import Report
from adapter.support.errors import ConfigError

Json = dict[str, Any]
Scalar = str | bool | int | float | None

_MAX_VALUES = 200_000


class Metadata(msgspec.Struct):
    name: str
    namespace: str = ""
    labels: dict[str, Scalar] = {}
    annotations: dict[str, Scalar] | None = None


class Reference(msgspec.Struct, rename="camel"):
    name: str
    kind: str = ""
    api_version: str = ""


class Trigger(msgspec.Struct, rename="camel"):
    type: str
    name: str = ""
    metric_type: str = ""
    metadata: dict[str, Scalar] = {}
    authentication_ref: Reference | None = None
    use_cached_metrics: bool = False

    def settings(self) -> dict[str, str]:
        """KEDA wants text, and people leave the quotes off."""
        given = {key: value for key, value in self.metadata.items() if value is not None}
        return {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in given.items()}


class ScaledObjectSpec(msgspec.Struct, rename="camel"):
    scale_target_ref: Reference
    triggers: list[Trigger]
    min_replica_count: int = 0
    max_replica_count: int = 100
    advanced: Json = {}


class ScaledObject(msgspec.Struct):
    metadata: Metadata
    spec: ScaledObjectSpec
    # The keys of spec that the fields above do not cover.
    other_settings: list[str] = []


class SecretKey(msgspec.Struct):
    parameter: str
    name: str
    key: str


class AuthenticationSpec(msgspec.Struct, rename="camel"):
    pod_identity: dict[str, Scalar] = {}
    secret_target_ref: list[SecretKey] = []


class Authentication(msgspec.Struct):
    metadata: Metadata
    spec: AuthenticationSpec = msgspec.field(default_factory=AuthenticationSpec)
    other_settings: list[str] = []


@dataclass
class Manifests:
    scaled_objects: list[ScaledObject] = field(default_factory=list)
    # By namespace and name. A ClusterTriggerAuthentication has the namespace "".
    authentications: dict[tuple[str, str], Authentication] = field(default_factory=dict)
    scaled_jobs: list[str] = field(default_factory=list)


def read(files: Sequence[str], default_namespace: str) -> Manifests:
    found = Manifests()
    for file in files:
        for line, item in _objects(file):
            try:
                _add(found, item, default_namespace)
            except msgspec.ValidationError as error:
                raise ConfigError(f"{file}:{line}: this {item['kind']} is malformed: {error}") from None
    return found


def _objects(file: str) -> Iterator[tuple[int, Json]]:
    report = Report(file)
    content = documents.read_bytes(report, sys.stdin.buffer if file == "-" else None)
    for node in documents.compose(content, report):
        line = node.start_mark.line + 1
        try:
            item = _without_nulls(yaml.SafeLoader("").construct_document(node), [_MAX_VALUES])
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            raise report.fatal(line, f"cannot be read: {str(error).splitlines()[0]}") from None
        members = item.get("items", [item]) if isinstance(item, dict) else None
        if not isinstance(members, list) or not all(isinstance(each, dict) and "kind" in each for each in members):
            raise report.fatal(line, "is not a Kubernetes object: it has no kind")
        yield from ((line, each) for each in members)


def _without_nulls(value: Any, budget: list[int]) -> Any:
    budget[0] -= 1
    if budget[0] < 0:
        raise ValueError(f"it expands past the limit of {_MAX_VALUES:,} values")
    if isinstance(value, dict):
        return {key: _without_nulls(each, budget) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_without_nulls(each, budget) for each in value]
    return value if isinstance(value, str | int | float) else str(value)


def _add(found: Manifests, item: Json, default_namespace: str) -> None:
    kind = item["kind"]
    if kind == "ScaledObject":
        scaled = msgspec.convert(item, ScaledObject, strict=False)
        scaled.metadata.namespace = scaled.metadata.namespace or default_namespace
        scaled.other_settings = _others(item, ScaledObjectSpec)
        found.scaled_objects.append(scaled)
    elif kind in ("TriggerAuthentication", "ClusterTriggerAuthentication"):
        if isinstance(spec := item.get("spec"), dict) and isinstance(spec.get("podIdentity"), str):
            spec["podIdentity"] = {"provider": spec["podIdentity"]}
        authentication = msgspec.convert(item, Authentication)
        authentication.other_settings = _others(item, AuthenticationSpec)
        namespace = authentication.metadata.namespace or default_namespace
        found.authentications["" if kind.startswith("Cluster") else namespace, authentication.metadata.name] = (
            authentication
        )
    elif kind == "ScaledJob":
        found.scaled_jobs.append(msgspec.convert(item.get("metadata"), Metadata).name)


def _others(item: Json, spec: type[msgspec.Struct]) -> list[str]:
    return [
        str(key)
        for key, value in item.get("spec", {}).items()
        if key not in spec.__struct_encode_fields__ and value != []
    ]
