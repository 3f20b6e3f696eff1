"""The resource requests of the three APIs, already authorized."""

import re

from adapter.kube import selectors
from adapter.kube.resources import CUSTOM_GROUP, EXTERNAL_GROUP, RESOURCE_GROUP
from adapter.metrics import nodes, pods, values
from adapter.metrics.answers import Answer, Usage, Value
from adapter.metrics.context import Context
from adapter.server import bodies, reuse
from adapter.server.replies import PLAIN, Reply, negotiate
from adapter.server.requests import Target
from adapter.support.errors import BadRequest, MethodNotAllowed, NotFound

# The preferred version first.
VERSIONS = {
    CUSTOM_GROUP: ("v1beta1", "v1beta2"),
    EXTERNAL_GROUP: ("v1beta1",),
    RESOURCE_GROUP: ("v1beta1", "v1"),
}
_TABLES = (("Table", "meta.k8s.io", "v1"), ("Table", "meta.k8s.io", "v1beta1"))


def no_route() -> NotFound:
    return NotFound("the server could not find the requested resource", details={})


def wrong_method() -> MethodNotAllowed:
    return MethodNotAllowed("the server does not allow this method on the requested resource", details={})


async def serve(context: Context, target: Target, accept: str) -> Reply:
    if target.version not in VERSIONS.get(target.group, ()):
        raise no_route()
    if target.verb == "watch":
        raise MethodNotAllowed(
            f'watch is not supported on resources of kind "{target.resource}.{target.group}"',
            details={"group": target.group, "kind": target.resource},
        )
    if target.verb not in ("get", "list"):
        raise wrong_method()
    if not target.regular:
        raise no_route()
    if "limit" in target.query and not re.fullmatch(r"[+-]?[0-9]{0,18}", target.query["limit"]):
        raise BadRequest("limit must be an integer")
    if target.group == RESOURCE_GROUP:
        return await _resource(context, target, accept)
    negotiate(accept)
    return await (_custom if target.group == CUSTOM_GROUP else _external)(context, target)


def _labels(target: Target, parameter: str = "labelSelector") -> selectors.Selector:
    return selectors.parse_selector(target.query.get(parameter, ""))


def _fields(target: Target) -> selectors.Selector:
    text = target.query.get("fieldSelector")
    return selectors.parse_field_selector(text) if text else ()


async def _resource(context: Context, target: Target, accept: str) -> Reply:
    shape, single = negotiate(accept, _TABLES), target.name_in_path
    answer: Answer[Usage] = Answer()
    match target.resource, bool(target.namespace), single, target.subresource:
        case "pods", _, False, "":
            await pods.list_pods(context, answer, target.namespace, _labels(target), _fields(target))
        case "pods", True, True, "":
            await pods.get_pod(context, answer, target.namespace, target.name)
        case "nodes", False, False, "":
            await nodes.list_nodes(context, answer, _labels(target), _fields(target))
        case "nodes", False, True, "":
            await nodes.get_node(context, answer, target.name)
        case _:
            raise no_route()
    kind = "PodMetrics" if target.resource == "pods" else "NodeMetrics"
    if shape == PLAIN:
        return await reuse.encoded(
            target, answer, lambda: bodies.usage_reply(answer, kind, target.version, single=single)
        )
    include = target.query.get("includeObject") or "Metadata"
    return await bodies.usage_table(answer, kind, target.version, shape[2], include)


async def _custom(context: Context, target: Target) -> Reply:
    namespace, resource, name, metric = target.namespace, target.resource, target.name, target.subresource
    if namespace and resource == "metrics" and target.name_in_path and not metric:
        namespace, resource, name, metric = "", "namespaces", namespace, name
    if not metric:
        raise BadRequest("invalid request path") if namespace and not target.name_in_path else no_route()
    labels, series, fields = _labels(target), _labels(target, "metricLabelSelector"), _fields(target)
    if fields and selectors.pinned_name(fields) != target.name:
        raise BadRequest("fieldSelector metadata.name doesn't match requested name")
    answer: Answer[Value] = Answer()
    await values.custom(context, answer, namespace, resource, name, metric, labels, series)
    return await reuse.encoded(
        target, answer, lambda: bodies.custom_reply(answer, target.version, namespace, metric, series)
    )


async def _external(context: Context, target: Target) -> Reply:
    if not target.namespace or target.name_in_path:
        raise no_route()
    # RBAC can grant a list by name, and no item here has one to filter by.
    if selectors.pinned_name(_fields(target)):
        raise BadRequest("external metrics have no names to select by; use labelSelector")
    answer: Answer[Value] = Answer()
    await values.external(context, answer, target.namespace, target.resource, _labels(target))
    return await bodies.external_reply(answer, target.version, target.resource)
