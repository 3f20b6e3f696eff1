"""OpenAPI v2 and v3, enough for `kubectl explain` and for the aggregator to merge without complaint."""

import re
from functools import cache
from typing import Any

import msgspec

from adapter import __version__
from adapter.kube.resources import CUSTOM_GROUP, EXTERNAL_GROUP, RESOURCE_GROUP
from adapter.metrics.context import Context
from adapter.server.replies import JSON, Reply, digest, json_reply, with_etag
from adapter.server.routes import VERSIONS, no_route

Json = dict[str, Any]

_INFO = {"title": "metrics-adapter", "version": __version__}
_ROUTES = {
    RESOURCE_GROUP: {
        "nodes": "NodeMetricsList",
        "nodes/{name}": "NodeMetrics",
        "pods": "PodMetricsList",
        "namespaces/{namespace}/pods": "PodMetricsList",
        "namespaces/{namespace}/pods/{name}": "PodMetrics",
    },
    CUSTOM_GROUP: {
        "namespaces/{namespace}/{resource}/{name}/{metric}": "MetricValueList",
        "namespaces/{namespace}/metrics/{metric}": "MetricValueList",
        "{resource}/{name}/{metric}": "MetricValueList",
    },
    EXTERNAL_GROUP: {"namespaces/{namespace}/{metric}": "ExternalMetricValueList"},
}


def serve(context: Context, parts: list[str], if_none_match: str) -> Reply:
    """`parts` are those after /openapi."""
    rules = context.rules
    # The aggregator merges whatever is listed, so a group that another server may own is not.
    owned = {CUSTOM_GROUP: rules.custom, EXTERNAL_GROUP: rules.external, RESOURCE_GROUP: rules.resource}
    served = tuple((group, version) for group in VERSIONS if owned[group] for version in VERSIONS[group])
    match parts:
        case ["v2"]:
            reply = Reply([_v2(served)])
        case ["v3"]:
            paths = {
                f"apis/{g}/{v}": {"serverRelativeURL": f"/openapi/v3/apis/{g}/{v}?hash={digest(_v3(g, v))}"}
                for g, v in served
            }
            reply = json_reply({"paths": paths})
        case ["v3", "apis", group, version] if (group, version) in served:
            reply = Reply([_v3(group, version)])
        case _:
            raise no_route()
    return with_etag(reply, if_none_match)


def _text(description: str, **more: str) -> Json:
    return {"type": "string", "description": description, **more}


def _object(description: str, **properties: Json) -> Json:
    return {"type": "object", "description": description, "properties": properties}


def _map(description: str) -> Json:
    return {"type": "object", "description": description, "additionalProperties": {"type": "string"}}


def _array(description: str, items: Json) -> Json:
    return {"type": "array", "description": description, "items": items}


def _items(group: str, version: str) -> dict[str, Json]:
    timestamp = _text("When the query was evaluated.", format="date-time")
    value = _text("The metric's value, as a quantity.")
    if group == EXTERNAL_GROUP:
        fields = {"metricName": _text("The metric's name."), "metricLabels": _map("The labels of the series.")}
        return {"ExternalMetricValue": _object("One series.", **fields, timestamp=timestamp, value=value)}
    if group == CUSTOM_GROUP:
        reference = {key: _text(f"The object's {key}.") for key in ("kind", "namespace", "name", "apiVersion")}
        name, selector = _text("The metric's name."), {"type": "object", "description": "The selector of series."}
        fields = {"metricName": name, "selector": selector}
        if version != "v1beta1":
            fields = {"metric": _object("The metric that was asked for.", name=name, selector=selector)}
        fields["describedObject"] = _object("The object that the value describes.", **reference)
        return {"MetricValue": _object("One object's value.", **fields, timestamp=timestamp, value=value)}
    usage = _map("cpu in cores and memory (the working set) in bytes, as quantities.")
    common = {
        "metadata": _object(
            "The name and labels of the pod or node.",
            name=_text("Its name."),
            namespace=_text("Its namespace."),
            creationTimestamp=timestamp,
            labels=_map("Its labels."),
        ),
        "timestamp": timestamp,
        "window": _text("The time before timestamp over which CPU usage is averaged."),
    }
    container = _object("One container's usage.", name=_text("The container's name."), usage=usage)
    containers = _array("Each has both cpu and memory. A finished init container has zeros.", container)
    return {
        "NodeMetrics": _object("A node's CPU and memory usage.", **common, usage=usage),
        "PodMetrics": _object("The CPU and memory usage of a pod's containers.", **common, containers=containers),
    }


def _schema_name(group: str, version: str, kind: str) -> str:
    return f"{'.'.join(reversed(group.split('.')))}.{version}.{kind}"


def _schemas(group: str, version: str) -> dict[str, Json]:
    typed = {"apiVersion": _text("The API group and version."), "kind": _text("The kind of object.")}
    schemas = {}
    for kind, item in _items(group, version).items():
        listed = _object(f"A list of {kind}.", metadata=_object("Always empty."), items=_array("The items.", item))
        for name, schema in ((kind, item), (f"{kind}List", listed)):
            schemas[_schema_name(group, version, name)] = {
                **schema,
                "properties": typed | schema["properties"],
                "x-kubernetes-group-version-kind": [{"group": group, "version": version, "kind": name}],
            }
    return schemas


def _paths(group: str, version: str, *, v3: bool) -> dict[str, Json]:
    paths = {}
    for route, kind in _ROUTES[group].items():
        location = "components/schemas" if v3 else "definitions"
        schema = {"schema": {"$ref": f"#/{location}/{_schema_name(group, version, kind)}"}}
        typed: Json = {"schema": {"type": "string"}} if v3 else {"type": "string"}
        action = "list" if kind.endswith("List") and group != CUSTOM_GROUP else "get"
        words = re.findall(r"\w+", f"{group} {version} {route}")
        paths[f"/apis/{group}/{version}/{route}"] = {
            "parameters": [
                {"name": name, "in": "path", "required": True, **typed} for name in re.findall(r"{(\w+)}", route)
            ],
            "get": {
                "operationId": action + "".join(word.capitalize() for word in words),
                "responses": {"200": {"description": "OK", **({"content": {JSON: schema}} if v3 else schema)}},
                "x-kubernetes-action": action,
                "x-kubernetes-group-version-kind": {
                    "group": group,
                    "version": version,
                    "kind": kind.removesuffix("List"),
                },
            },
        }
    return paths


@cache
def _v3(group: str, version: str) -> bytes:
    paths, schemas = _paths(group, version, v3=True), _schemas(group, version)
    return msgspec.json.encode({"openapi": "3.0.0", "info": _INFO, "paths": paths, "components": {"schemas": schemas}})


@cache
def _v2(served: tuple[tuple[str, str], ...]) -> bytes:
    paths = {path: item for each in served for path, item in _paths(*each, v3=False).items()}
    schemas = {name: schema for each in served for name, schema in _schemas(*each).items()}
    return msgspec.json.encode({"swagger": "2.0", "info": _INFO, "paths": paths, "definitions": schemas})
