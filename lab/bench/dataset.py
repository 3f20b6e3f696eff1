"""The benchmark's cluster: its pods, their series, each HPA's requests, and the right answers."""

import base64
import random
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

import httpx
import msgspec

from adapter.kube.quantity import parse_quantity
from lab import workloads
from lab.cluster import Cluster
from lab.prometheus import Prometheus, Series

PODS_PER_DEPLOYMENT = 10
DEPLOYMENTS_PER_NAMESPACE = 10
SPEC = workloads.pod_spec(["app", "proxy"], init=["migrate"])
METRIC = "http_requests_per_second"
EXTRA = "extra-"
_quantity = lru_cache(maxsize=4096)(parse_quantity)


@dataclass(frozen=True)
class Deployment:
    """Names have a fixed width, so that one stored pod can be the template of all."""

    number: int

    @property
    def name(self) -> str:
        return f"service-{self.number:05}"

    @property
    def namespace(self) -> str:
        return f"team-{self.number // DEPLOYMENTS_PER_NAMESPACE:04}"

    @property
    def labels(self) -> dict[str, str]:
        return {"app": self.name, "app.kubernetes.io/part-of": self.namespace, "pod-template-hash": "7c5ddbdf54"}

    def pods(self) -> dict[str, int]:
        """Each pod's name, and the number that its values derive from."""
        first = self.number * PODS_PER_DEPLOYMENT
        return {f"{self.name}-7c5ddbdf54-p{n:06}": 1 + n % 97 for n in range(first, first + PODS_PER_DEPLOYMENT)}

    def path(self, api: str) -> str:
        scope, selector = f"namespaces/{self.namespace}/pods", f"labelSelector=app%3D{self.name}"
        if api == "resource":
            return f"/apis/metrics.k8s.io/v1beta1/{scope}?{selector}"
        return f"/apis/custom.metrics.k8s.io/v1beta2/{scope}/%2A/{METRIC}?{selector}"

    def check(self, api: str, body: bytes) -> None:
        found = dict(map(_usage if api == "resource" else _value, msgspec.json.decode(body)["items"]))
        found = {name: values for name, values in found.items() if not name.startswith(EXTRA)}
        expected = {name: [n / 100, n, 0.02, 30] if api == "resource" else [n] for name, n in self.pods().items()}
        # prometheus-adapter truncates to thousandths.
        if found.keys() != expected.keys() or any(
            abs(got - want) > 0.0011 for name in expected for got, want in zip(found[name], expected[name], strict=True)
        ):
            raise RuntimeError(f"wrong {api} answer for {self.name}: {body[:600]!r}")


def _usage(item: dict[str, Any]) -> tuple[str, list[float]]:
    used = {
        each["name"]: [_quantity(each["usage"]["cpu"]), _quantity(each["usage"]["memory"]) / workloads.MIB]
        for each in item["containers"]
    }
    return item["metadata"]["name"], used["app"] + used["proxy"]


def _value(item: dict[str, Any]) -> tuple[str, list[float]]:
    return item["describedObject"]["name"], [_quantity(item["value"])]


def pod_series(namespace: str, pod: str, number: int, filler: int, **timing: int) -> Iterator[Series]:
    yield from workloads.usage(namespace, pod, "app", number / 100, number, None, **timing)
    yield from workloads.usage(namespace, pod, "proxy", 0.02, 30, None, **timing)
    yield from workloads.usage(namespace, pod, "migrate", None, 1, None, **timing)
    labels = {"namespace": namespace, "pod": pod}
    yield Series("http_requests_total", labels, rate=number, **timing)
    for index in range(filler):
        yield Series(f"app_gauge_{index:02}", labels, 1, step=120)


def build(cluster: Cluster, prometheus: Prometheus, pods: int, filler: int) -> list[Deployment]:
    """The Deployments, in the order in which their HPAs ask. Each pod has 6 series, and `filler` more."""
    deployments = [Deployment(number) for number in range(pods // PODS_PER_DEPLOYMENT)]
    cluster.apply(workloads.node("node-0"), *map(workloads.namespace, {each.namespace for each in deployments}))
    _store_pods(cluster, deployments)
    prometheus.write(
        series
        for each in deployments
        for pod, number in each.pods().items()
        for series in pod_series(each.namespace, pod, number, filler)
    )
    random.Random(1).shuffle(deployments)
    return deployments


def _store_pods(cluster: Cluster, deployments: list[Deployment]) -> None:
    """Copies one pod's stored bytes in etcd, since the API server takes ten minutes for 100,000."""
    first = deployments[0]
    first_pod = next(iter(first.pods()))
    cluster.apply(workloads.pod(first.namespace, first_pod, first.labels, SPEC))
    uid = cluster.get(f"/api/v1/namespaces/{first.namespace}/pods/{first_pod}")["metadata"]["uid"]

    def key(namespace: str, pod: str) -> str:
        return base64.b64encode(f"/registry/pods/{namespace}/{pod}".encode()).decode()

    def copy(each: Deployment, pod: str) -> dict[str, Any]:
        stored = template
        for old, new in (
            (first_pod, pod),
            (first.name, each.name),
            (first.namespace, each.namespace),
            (uid, uuid.uuid4()),
        ):
            stored = stored.replace(old.encode(), str(new).encode())
        return {"requestPut": {"key": key(each.namespace, pod), "value": base64.b64encode(stored).decode()}}

    with httpx.Client(base_url=cluster.etcd_url, timeout=120, trust_env=False) as etcd:
        found = etcd.post("/v3/kv/range", json={"key": key(first.namespace, first_pod)}).json()
        template = base64.b64decode(found["kvs"][0]["value"])
        copies = (copy(each, pod) for each in deployments for pod in each.pods())
        while batch := list(islice(copies, 200)):
            etcd.post("/v3/kv/txn", json={"success": batch}).raise_for_status()
