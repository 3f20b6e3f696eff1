"""Answers as the metrics APIs spell them."""

import asyncio
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from adapter.kube.quantity import bytes_quantity, decimal_quantity, metric_quantity
from adapter.kube.resources import CUSTOM_GROUP, EXTERNAL_GROUP, RESOURCE_GROUP
from adapter.kube.selectors import Selector, to_object
from adapter.metrics.answers import Answer, Usage, Value
from adapter.server.replies import Reply, json_reply
from adapter.support.durations import format_duration, format_time
from adapter.support.errors import BadRequest

T = TypeVar("T")
Json = dict[str, Any]

_ITEMS_PER_STEP = 500
_encode = msgspec.json.Encoder().encode
_window = lru_cache(maxsize=8)(format_duration)


# Structs are quicker than dictionaries to build and to encode, and a list can have 100,000 of these.
class _Metadata(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    name: str
    namespace: str = ""
    creation_timestamp: str = ""
    labels: dict[str, str] = {}


class _Used(msgspec.Struct, gc=False):
    cpu: str
    memory: str


class _Container(msgspec.Struct, gc=False):
    name: str
    usage: _Used


class _Metrics(msgspec.Struct, omit_defaults=True, gc=False):
    metadata: _Metadata
    timestamp: str
    window: str
    containers: list[_Container] | None = None
    usage: _Used | None = None


async def _list(head: Json, key: str, items: Sequence[T], spell: Callable[[T], object]) -> Reply:
    if len(items) <= _ITEMS_PER_STEP:
        return json_reply({**head, "metadata": {}, key: [spell(item) for item in items]})
    parts = [_encode({**head, "metadata": {}, key: []})[:-2]]
    for start in range(0, len(items), _ITEMS_PER_STEP):
        encoded = _encode([spell(item) for item in items[start : start + _ITEMS_PER_STEP]])
        parts.append((b"," if start else b"") + encoded[1:-1])
        await asyncio.sleep(0)
    return Reply([*parts, b"]}"])


def _usage_item(usage: Usage, window: str) -> _Metrics:
    containers = [
        _Container(name, _Used(decimal_quantity(cores) if cores else "0", bytes_quantity(used) if used else "0"))
        for name, cores, used in usage.containers
    ]
    timestamp = format_time(int(usage.time))
    metadata = _Metadata(usage.record.name, usage.namespace, timestamp, usage.record.labels)
    if usage.namespace:
        return _Metrics(metadata, timestamp, window, containers)
    return _Metrics(metadata, timestamp, window, usage=containers[0].usage)


def _usage_object(usage: Usage, window: str, kind: str, version: str) -> Json:
    return {
        "kind": kind,
        "apiVersion": f"{RESOURCE_GROUP}/{version}",
        **msgspec.to_builtins(_usage_item(usage, window)),
    }


async def usage_reply(answer: Answer[Usage], kind: str, version: str, *, single: bool) -> Reply:
    window = _window(answer.window)
    if single:
        return json_reply(_usage_object(answer.items[0], window, kind, version))
    head = {"kind": f"{kind}List", "apiVersion": f"{RESOURCE_GROUP}/{version}"}
    return await _list(head, "items", answer.items, lambda usage: _usage_item(usage, window))


async def usage_table(answer: Answer[Usage], kind: str, version: str, table_version: str, include: str) -> Reply:
    if include not in ("Metadata", "Object", "None"):
        raise BadRequest("includeObject must be Metadata, Object or None")
    window, meta_version = _window(answer.window), f"meta.k8s.io/{table_version}"

    def row(usage: Usage) -> Json:
        cores, used = (sum(each[column] for each in usage.containers) for column in (1, 2))  # type: ignore[misc]
        shown = None
        if include == "Object":
            shown = _usage_object(usage, window, kind, version)
        elif include == "Metadata":
            metadata = _usage_item(usage, window).metadata
            shown = {"kind": "PartialObjectMetadata", "apiVersion": meta_version, "metadata": metadata}
        return {"cells": [usage.record.name, decimal_quantity(cores), bytes_quantity(used), window], "object": shown}

    columns = [
        {"name": name, "type": "string", "format": form, "description": description, "priority": 0}
        for name, form, description in (
            ("Name", "name", "Name of the resource"),
            ("cpu", "quantity", ""),
            ("memory", "quantity", ""),
            ("Window", "duration", ""),
        )
    ]
    head = {"kind": "Table", "apiVersion": meta_version, "columnDefinitions": columns}
    return await _list(head, "rows", answer.items, row)


async def custom_reply(answer: Answer[Value], version: str, namespace: str, metric: str, selector: Selector) -> Reply:
    resource, echo = answer.resource, to_object(selector) if selector else None
    assert resource
    # "/v1" for the core group, as prometheus-adapter writes it; Kubernetes reads it as "v1".
    kind, api_version = resource.kind, f"{resource.group}/{resource.version}"
    scope = {"namespace": namespace} if namespace and resource.namespaced else {}
    named: Json = {"metric": {"name": metric, "selector": echo}}
    if version == "v1beta1":
        named = {"metricName": metric, "selector": echo}

    def item(each: Value) -> Json:
        return {
            "describedObject": {"kind": kind, **scope, "name": each.name, "apiVersion": api_version},
            **named,
            "timestamp": format_time(int(each.time)),
            "value": metric_quantity(each.value),
        }

    head = {"kind": "MetricValueList", "apiVersion": f"{CUSTOM_GROUP}/{version}"}
    return await _list(head, "items", answer.items, item)


async def external_reply(answer: Answer[Value], version: str, metric: str) -> Reply:
    def item(each: Value) -> Json:
        return {
            "metricName": metric,
            "metricLabels": each.labels,
            "timestamp": format_time(int(each.time)),
            "value": metric_quantity(each.value),
        }

    head = {"kind": "ExternalMetricValueList", "apiVersion": f"{EXTERNAL_GROUP}/{version}"}
    return await _list(head, "items", answer.items, item)
