"""The wire contract, as kubectl, the API server and the recorded answers of prometheus-adapter see it."""

import json
import re
import socket
import time

import pytest

from lab import workloads
from lab.cluster import https, tls
from lab.processes import free_port
from lab.prometheus import Series
from lab.workloads import node_usage, pod, pod_spec, usage
from tests.e2e.helpers import (
    CUSTOM,
    EXTERNAL,
    RESOURCE,
    containers,
    eventually,
    failure,
    gauge,
    measured_workload,
    rule,
    serves,
)

AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
# What prometheus-adapter sends and no client reads: its own address, and OpenAPI for bare discovery paths.
NOT_SENT = re.compile(r"serverAddressByClientCIDRs|metadata\.creationTimestamp=NoneType|^\.paths\.(?!apis/.*/v1)")


def shape(value, at=""):
    """Each place in a document, with the type of what is there."""
    if isinstance(value, dict) and value:
        return {place for key, each in value.items() for place in shape(each, f"{at}.{key}")}
    if isinstance(value, list) and value:
        return {place for each in value for place in shape(each, f"{at}[]")}
    return {f"{at}={type(value).__name__}"}


def write_recorded_world(cluster, prometheus):
    web, spec = {"app": "web", "app.kubernetes.io/name": "web"}, pod_spec(init=["empty-init"])
    cluster.apply(
        workloads.namespace("shop"),
        *(workloads.node(f"node-{n}", {"pool": f"p{n}"}) for n in range(2)),
        *(pod("shop", f"web-{n}", web, spec) for n in range(2)),
        *(pod("shop", f"api-{n}", {"app": "api"}) for n in range(2)),
        pod("shop", "unscraped-0", {"app": "unscraped"}),
    )
    requests = {"namespace": "shop", "service": "api", "node": "node-0"}
    prometheus.write(
        [
            *(each for n in range(2) for each in (*usage("shop", f"web-{n}"), *node_usage(f"node-{n}"))),
            *(
                Series("app_requests_total", {**requests, "pod": f"api-{n}", "method": method}, rate=rate)
                for n in range(2)
                for method, rate in (("GET", 30), ("POST", 10))
            ),
            gauge("queue_depth", 120, "shop", queue="orders"),
        ]
    )


def test_the_recorded_answers_of_prometheus_adapter(cluster, prometheus, start, shared):
    write_recorded_world(cluster, prometheus)
    adapter = start()
    callers = {
        "admin": adapter.admin,
        "no rights": adapter.as_user("nobody"),
        "bad token": https(adapter.url, headers={"Authorization": "Bearer bad"}),
        "anonymous": https(adapter.url),
    }
    eventually(lambda: all(adapter.admin.get(path).json()["resources"] for path in (CUSTOM, EXTERNAL)), True)
    recorded = [json.loads(line) for line in (shared / "reference" / "answers.jsonl").read_text().splitlines()]
    assert len(recorded) >= 40
    for theirs in recorded:
        ours = callers[theirs["caller"]].get(theirs["get"], headers={"Accept": theirs.get("accept", "*/*")})
        where, expected = theirs["get"], theirs["body"]
        assert (ours.status_code, ours.headers["Content-Type"]) == (theirs["status"], theirs["contentType"]), where
        body = ours.json() if isinstance(expected, dict) else ours.text
        assert {each for each in shape(expected) - shape(body) if not NOT_SENT.search(each)} == set(), where
        if isinstance(expected, dict) and expected.get("kind") == "Status":
            said, meant = body.pop("message"), expected.pop("message")
            assert body == expected, where
            assert ours.status_code == 406 or said.startswith(meant.removesuffix(" for ")), where
        elif "/namespaces/" in where or "/nodes" in where:
            untimed = (re.sub(r"\d{4}-\d\d-\d\dT[\d:]+Z", "", json.dumps(each)) for each in (body, expected))
            assert json.loads(next(untimed)) == json.loads(next(untimed)), where


def test_kubectl_gets_tables_and_explanations(cluster, prometheus, adapter, ns):
    measured_workload(cluster, prometheus, ns, replicas=1)
    cluster.apply(workloads.node(ns))
    prometheus.write(node_usage(ns))

    def table(*arguments):
        return [line.split() for line in cluster.kubectl("get", *arguments).stdout.splitlines()]

    head = ["NAME", "CPU", "MEMORY", "WINDOW"]
    eventually(lambda: table("podmetrics", "-n", ns), [head, ["web-0", "200m", "100Mi", "2m0s"]])
    assert table("podmetrics", "-n", ns, "--sort-by=.metadata.name")[1][0] == "web-0"
    assert table("nodemetrics", ns) == [head, [ns, "1", "4Gi", "2m0s"]]
    listed = cluster.kubectl("api-resources")
    assert ("PodMetrics" in listed.stdout, listed.stderr) == (True, "")
    for output in ("plaintext", "plaintext-openapiv2"):
        explain = ("explain", "podmetrics.containers", "-o", output)
        eventually(lambda: "usage" in cluster.kubectl(*explain).stdout, True, 90)  # noqa: B023
    assert "watch is not supported" in cluster.kubectl("get", "podmetrics", "-n", ns, "--watch").stderr


@pytest.mark.parametrize("state", ["the rules match nothing", "Prometheus is down"])
def test_the_cluster_is_not_harmed_when(cluster, start, register, prometheus, ns, state):
    url = prometheus.url if "rules" in state else f"http://127.0.0.1:{free_port()}"
    register(start(rules={"rules": [rule("no_such_series")], "externalRules": [rule("no_such_series")]}, url=url))
    apiserver = cluster.processes["kube-apiserver"]
    logged = len(apiserver.log())
    assert cluster.kubectl("api-resources").stderr == ""
    assert cluster.kubectl("delete", "namespace", ns, "--timeout=60s").returncode == 0
    errors = [line for line in apiserver.log()[logged:].splitlines() if line[:1] == "E" and "metrics.k8s.io" in line]
    assert errors == []


@pytest.mark.parametrize(
    ("path", "accept"), [("/apis", AGGREGATED), ("/openapi/v2", "*/*"), (f"/openapi/v3{RESOURCE}", "*/*")]
)
def test_etags(adapter, path, accept):
    etag = adapter.admin.get(path, headers={"Accept": accept}).headers["ETag"]
    unchanged = adapter.admin.get(path, headers={"Accept": accept, "If-None-Match": etag})
    assert (unchanged.status_code, unchanged.content) == (304, b"")
    assert adapter.admin.get(path, headers={"Accept": accept, "If-None-Match": '"other"'}).status_code == 200


def test_only_large_answers_are_compressed(prometheus, adapter, ns):
    prometheus.write(gauge("queue_many", n, ns, queue=f"queue-{n}") for n in range(2000))
    path = f"{EXTERNAL}/namespaces/{ns}/queue_many"
    eventually(lambda: adapter.admin.get(path).headers.get("Content-Encoding"), "gzip")
    assert len(adapter.admin.get(path).json()["items"]) == 2000
    plain = adapter.admin.get(path, headers={"Accept-Encoding": "identity"})
    assert ("Content-Encoding" in plain.headers, len(plain.json()["items"])) == (False, 2000)
    assert "Content-Encoding" not in adapter.admin.get(f"{path}?labelSelector=queue=queue-1").headers


@pytest.mark.parametrize(
    ("method", "path", "code", "words"),
    [
        ("GET", "/nope", 404, "could not find"),
        ("GET", "/apis/metrics.k8s.io/v2/pods", 404, "could not find"),
        ("GET", f"{RESOURCE}/namespaces/a/pods/b/status", 404, "could not find"),
        ("POST", f"{RESOURCE}/namespaces/a/pods", 405, "method"),
        ("DELETE", "/apis", 405, "method"),
        ("GET", f"{EXTERNAL}/namespaces/a/queue_depth?watch=1", 405, "watch is not supported"),
        ("GET", f"{RESOURCE}/pods?limit=many", 400, "limit"),
        ("GET", f"{RESOURCE}/pods?timeout=soon", 400, "timeout"),
        ("GET", f"{RESOURCE}/namespaces/%ff/pods", 400, "UTF-8"),
        ("GET", f"{RESOURCE}/pods?labelSelector={','.join(['a'] * 101)}", 400, "at most 100 terms"),
        ("GET", f"{RESOURCE}/pods?labelSelector={'a' * 40_000}", 400, "32 KiB"),
    ],
    ids=lambda each: str(each)[-30:],
)
def test_every_error_is_a_status(adapter, method, path, code, words):
    assert words in failure(adapter.admin.request(method, path), code)


def connect(adapter):
    return tls().wrap_socket(socket.create_connection(("127.0.0.1", adapter.port), timeout=20))


@pytest.mark.parametrize(
    "head",
    [b"NOT HTTP\r\n\r\n", b"GET / HTTP/1.1\r\nAuthorization: Bearer secret" + b"x" * 40_000 + b"\r\n\r\n"],
    ids=["not HTTP", "a long header"],
)
def test_a_bad_request_head_is_refused_without_being_repeated(adapter, head):
    with connect(adapter) as connection:
        connection.sendall(head)
        answer = connection.makefile("rb").read()
    assert b" 400 " in answer[:20] and b'"kind":"Status"' in answer and b"secret" not in answer


def test_connections_that_stall_are_closed(adapter):
    with connect(adapter) as slow, connect(adapter) as silent:
        no_handshake = socket.create_connection(("127.0.0.1", adapter.port), timeout=20)
        slow.sendall(b"GET /healthz HTTP/1.1\r\n")
        time.sleep(5)
        slow.sendall(b"Host: a\r\n")
        assert adapter.admin.get("/healthz").text == "ok"
        assert (slow.recv(1), silent.recv(1), no_handshake.recv(1)) == (b"", b"", b"")


def test_the_pod_cache_follows_the_cluster(cluster, prometheus, adapter, ns):
    measured_workload(cluster, prometheus, ns)
    path, used = f"{RESOURCE}/namespaces/{ns}/pods?labelSelector=app=web", {"app": ("200m", "100Mi")}
    serves(adapter.admin, path, {"web-0": used, "web-1": used}, containers)
    cluster.patch(f"/api/v1/namespaces/{ns}/pods/web-0", {"metadata": {"labels": {"app": "other"}}})
    serves(adapter.admin, path, {"web-1": used}, containers)
    cluster.delete(pod(ns, "web-1"))
    serves(adapter.admin, path, {}, containers)
