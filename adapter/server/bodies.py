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


async def _list(head: Json, key: str, items: Sequence[T], spell: Callable[[T], Json]) -> Reply:
    if len(items) <= _ITEMS_PER_STEP:
        return json_reply({**head, "metadata": {}, key: [spell(item) for item in items]})
    parts = [_encode({**head, "metadata": {}, key: []})[:-2]]
    for start in range(0, len(items), _ITEMS_PER_STEP):
        encoded = _encode([spell(item) for item in items[start : start + _ITEMS_PER_STEP]])
        parts.append((b"," if start else b"") + encoded[1:-1])
        await asyncio.sleep(0)
    return Reply([*parts, b"]}"])


def _metadata(usage: Usage) -> Json:
    metadata: Json = {"name": usage.record.name}
    if usage.namespace:
        metadata["namespace"] = usage.namespace
    metadata["creationTimestamp"] = format_time(int(usage.time))
    if usage.record.labels:
        metadata["labels"] = usage.record.labels
    return metadata


def _usage_item(usage: Usage, window: str) -> Json:
    containers = [
        {"name": name, "usage": {"cpu": decimal_quantity(cores), "memory": bytes_quantity(used)}}
        for name, cores, used in usage.containers
    ]
    item: Json = {"metadata": _metadata(usage), "timestamp": format_time(int(usage.time)), "window": window}
    if usage.namespace:
        item["containers"] = containers
    else:
        item["usage"] = containers[0]["usage"]
    return item


async def usage_reply(answer: Answer[Usage], kind: str, version: str, *, single: bool) -> Reply:
    window, api_version = _window(answer.window), f"{RESOURCE_GROUP}/{version}"
    if single:
        return json_reply({"kind": kind, "apiVersion": api_version, **_usage_item(answer.items[0], window)})
    head = {"kind": f"{kind}List", "apiVersion": api_version}
    return await _list(head, "items", answer.items, lambda usage: _usage_item(usage, window))


async def usage_table(answer: Answer[Usage], kind: str, version: str, table_version: str, include: str) -> Reply:
    if include not in ("Metadata", "Object", "None"):
        raise BadRequest("includeObject must be Metadata, Object or None")
    window, meta_version = _window(answer.window), f"meta.k8s.io/{table_version}"

    def row(usage: Usage) -> Json:
        cores, used = (sum(each[column] for each in usage.containers) for column in (1, 2))  # type: ignore[misc]
        shown = None
        if include == "Object":
            shown = {"kind": kind, "apiVersion": f"{RESOURCE_GROUP}/{version}", **_usage_item(usage, window)}
        elif include == "Metadata":
            shown = {"kind": "PartialObjectMetadata", "apiVersion": meta_version, "metadata": _metadata(usage)}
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
