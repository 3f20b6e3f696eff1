"""Discovery documents, from memory. A group version that fails here stops every namespace from being deleted."""

from typing import Any

from adapter.kube.resources import CUSTOM_GROUP, EXTERNAL_GROUP, RESOURCE_GROUP
from adapter.metrics.context import Context
from adapter.server.replies import JSON, PLAIN, Reply, json_reply, negotiate, with_etag
from adapter.server.routes import VERSIONS, no_route

_AGGREGATED = [("APIGroupDiscoveryList", "apidiscovery.k8s.io", version) for version in ("v2", "v2beta1")]
_USAGE_KINDS = (("nodes", False, "NodeMetrics"), ("pods", True, "PodMetrics"))


class DiscoveryDocuments:
    def __init__(self) -> None:
        self._lists: dict[tuple[str, str], tuple[object, list[bytes]]] = {}

    def serve(self, context: Context, parts: list[str], accept: str, if_none_match: str) -> Reply:
        """`parts` are those after /apis."""
        shape = negotiate(accept, () if parts else _AGGREGATED)
        match parts:
            case [] if shape != PLAIN:
                return with_etag(_aggregated(context, shape[2]), if_none_match)
            case []:
                return json_reply({"kind": "APIGroupList", "apiVersion": "v1", "groups": list(map(_group, VERSIONS))})
            case [group] if group in VERSIONS:
                return json_reply({"kind": "APIGroup", "apiVersion": "v1", **_group(group)})
            case [group, version] if version in VERSIONS.get(group, ()):
                return Reply(self._resource_list(context, group, version))
        raise no_route()

    def _resource_list(self, context: Context, group: str, version: str) -> list[bytes]:
        made_for, parts = self._lists.get((group, version), (None, []))
        if made_for != (current := context.catalog.version):
            resources = [
                {"name": name, "singularName": "", "namespaced": namespaced, "kind": kind, "verbs": verbs}
                for name, namespaced, kind, verbs in _resources(context, group)
            ]
            head = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": f"{group}/{version}"}
            parts = json_reply({**head, "resources": resources}).parts
            self._lists[group, version] = (current, parts)
        return parts


def _group(group: str) -> dict[str, Any]:
    versions = [{"groupVersion": f"{group}/{version}", "version": version} for version in VERSIONS[group]]
    return {"name": group, "versions": versions, "preferredVersion": versions[0]}


def _resources(context: Context, group: str) -> list[tuple[str, bool, str, list[str]]]:
    if group == CUSTOM_GROUP:
        found = context.catalog.custom_metrics()
        return sorted((f"{each}/{name}", each.namespaced, "MetricValueList", ["get"]) for name, each in found)
    if group == EXTERNAL_GROUP:
        return [(name, True, "ExternalMetricValueList", ["get"]) for name in sorted(context.catalog.external_metrics())]
    return [(*kind, ["get", "list"]) for kind in _USAGE_KINDS] if context.rules.resource else []


def _aggregated(context: Context, discovery_version: str) -> Reply:
    """Only metrics.k8s.io, so that thousands of metric names stay out of every client's discovery."""
    resources = [
        {
            "resource": name,
            "responseKind": {"group": "", "version": "", "kind": kind},
            "scope": "Namespaced" if namespaced else "Cluster",
            "singularResource": "",
            "verbs": verbs,
        }
        for name, namespaced, kind, verbs in _resources(context, RESOURCE_GROUP)
    ]
    versions = [{"version": each, "resources": resources, "freshness": "Current"} for each in VERSIONS[RESOURCE_GROUP]]
    body = {
        "kind": "APIGroupDiscoveryList",
        "apiVersion": f"apidiscovery.k8s.io/{discovery_version}",
        "metadata": {},
        "items": [{"metadata": {"name": RESOURCE_GROUP}, "versions": versions}] if resources else [],
    }
    return json_reply(body, f"{JSON};g=apidiscovery.k8s.io;v={discovery_version};as=APIGroupDiscoveryList")
