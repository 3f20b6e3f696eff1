import time
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from lab import workloads
from lab.processes import wait_for
from lab.prometheus import Series

RULES = Path(__file__).with_name("rules.yaml")
ROOT = Path(__file__).resolve().parents[2]
RESOURCE = "/apis/metrics.k8s.io/v1beta1"
CUSTOM = "/apis/custom.metrics.k8s.io/v1beta2"
EXTERNAL = "/apis/external.metrics.k8s.io/v1beta1"
SUM = "sum by (<<.GroupBy>>) (<<.Series>>{<<.LabelMatchers>>})"


def rule(series, query=SUM, **more):
    return {"seriesQuery": series, "metricsQuery": query, "resources": {"template": "<<.Resource>>"}, **more}


def gauge(name, value, namespace, **labels):
    return Series(name, {"namespace": namespace, **labels}, value)


def values(response):
    """Object name, or an external item's labels, to its value."""
    if response.status_code != 200:
        return response.status_code
    return {
        item["describedObject"]["name"]
        if "describedObject" in item
        else ",".join((item["metricLabels"] or {}).values()): item["value"]
        for item in response.json()["items"]
    }


def containers(response):
    """Pod, then container, to (cpu, memory)."""
    if response.status_code != 200:
        return response.status_code
    return {
        item["metadata"]["name"]: {c["name"]: (c["usage"]["cpu"], c["usage"]["memory"]) for c in item["containers"]}
        for item in response.json()["items"]
    }


def eventually(read, expected, seconds=15):
    deadline = time.monotonic() + seconds
    while (found := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.1)
    assert found == expected


def serves(client, path, expected, read=values, seconds=10):
    eventually(lambda: read(client.get(path)), expected, seconds)


def failure(response, code):
    """The message of a well-formed Status."""
    body = response.json()
    assert (response.status_code, body["kind"], body["status"], body["code"]) == (code, "Status", "Failure", code), body
    assert response.headers["Content-Type"] == "application/json"
    assert ("Retry-After" in response.headers) == (code == 429)
    return body["message"]


def own_metric(adapter, name, **labels):
    families = text_string_to_metric_families(adapter.admin.get("/metrics").text)
    found = [s.value for f in families for s in f.samples if s.name == name and labels.items() <= s.labels.items()]
    return sum(found) if found else None


def measured_workload(cluster, prometheus, namespace, name="web", spec=None, replicas=2):
    """Its container `app` uses 200m and 100Mi in each pod."""
    cluster.apply(*workloads.workload(namespace, name, replicas, spec))
    prometheus.write(each for n in range(replicas) for each in workloads.usage(namespace, f"{name}-{n}"))


def replicas(cluster, namespace, name="web"):
    return cluster.get(f"/apis/apps/v1/namespaces/{namespace}/deployments/{name}")["spec"]["replicas"]


def hpa_condition(cluster, namespace, name, kind, reason):
    def read():
        hpa = cluster.get(f"/apis/autoscaling/v2/namespaces/{namespace}/horizontalpodautoscalers/{name}")
        conditions = hpa.get("status", {}).get("conditions", ())
        return next((each for each in conditions if (each["type"], each["reason"]) == (kind, reason)), None)

    return wait_for(read, f"the HPA {name} to say {reason}", 45)


def install_crd(cluster, group, kind, version="v1", scale=False, scope="Namespaced"):
    plural = kind.lower() + "s"
    paths = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    }
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"status": {}, **({"scale": paths} if scale else {})},
    }
    spec = {"group": group, "scope": scope, "names": {"plural": plural, "kind": kind}, "versions": [served]}
    crd = workloads.make("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=spec)
    crd["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, for a test"}
    cluster.apply(crd)
    wait_for(lambda: cluster.api.get(f"/apis/{group}/{version}/{plural}").is_success, f"the CRD {plural}.{group}")
