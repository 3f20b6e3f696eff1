"""The real API server behind a proxy that throttles, loses a list's snapshot, or goes silent."""

import asyncio
import base64
import json
from collections import Counter

import httpx
import pytest

from adapter.kube.access import Access
from adapter.kube.client import MERGE_PATCH, KubeClient
from adapter.kube.objects import Objects
from adapter.kube.resources import PODS, Resource
from adapter.support.clock import Clock
from adapter.support.errors import KubeError
from adapter.support.tasks import Background
from adapter.support.telemetry import Telemetry
from lab.cluster import https, path_of
from lab.workloads import make, pod, usage
from tests.e2e.api_proxy import THROTTLED
from tests.e2e.helpers import RESOURCE, containers, serves


class HurriedClock(Clock):
    """Real time, which can also be moved on. Long sleeps are cut short."""

    skipped = 0

    def monotonic(self):
        return super().monotonic() + self.skipped

    async def sleep(self, seconds):
        await asyncio.sleep(min(seconds, 0.05))


@pytest.fixture
def clock():
    return HurriedClock()


@pytest.fixture
async def client(cluster, front, clock, monkeypatch):
    monkeypatch.setattr("adapter.kube.client.PAGE_SIZE", 2)
    client = KubeClient(Access(str(front.kubeconfig(cluster.kubeconfig))), clock)
    yield client
    await client.close()


@pytest.fixture
async def objects(client, clock):
    background = Background(Telemetry())
    yield Objects(client, clock, Telemetry(), background)
    await background.stop()


def first_times(count, fault):
    """Gives `fault` to the first tries of every distinct request."""
    tries = Counter()

    def intercept(request):
        tries[request.target, request.body] += 1
        return fault if tries[request.target, request.body] <= count else None

    return intercept


async def until(check):
    async with asyncio.timeout(30):
        while not check():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


def names(index, ns):
    return [record.name for record in index.select(ns, ())] if index else None


def first_pages(front):
    return [asked.params["limit"] for asked in front.requests if asked.params.keys() == {"limit"}]


def test_a_throttled_adapter_starts_and_serves_and_so_does_a_command(
    cluster, prometheus, account, front, start, command, ns
):
    def throttle(request):
        # Without the wait, which the unit tests measure.
        return twice(request) and (429, {"Retry-After": "0"}, THROTTLED[2])

    cluster.apply(pod(ns, "web"))
    prometheus.write(usage(ns, "web"))
    twice, front.intercept = first_times(2, THROTTLED), throttle
    adapter = start(kubeconfig=front.kubeconfig(account))
    serves(adapter.admin, f"{RESOURCE}/namespaces/{ns}/pods", {"web": {"app": ("200m", "100Mi")}}, containers)
    with https(adapter.url, pair=cluster.proxy_pair, headers={"X-Remote-User": "ann"}) as reviewed:
        assert reviewed.get(f"{RESOURCE}/pods").status_code == 403
    assert {"tokenreviews", "subjectaccessreviews"} <= {asked.path.split("/")[-1] for asked in front.requests}
    assert "429" not in adapter.process.log()
    done = command("doctor", "-n", ns, kubeconfig=front.kubeconfig(cluster.kubeconfig))
    assert (done.returncode, "429" in done.stdout + done.stderr) == (0, False)


@pytest.mark.parametrize("fault", [THROTTLED, (503, {"Retry-After": "1"}, b"")])
async def test_a_throttled_list_goes_on_at_its_page(cluster, front, objects, ns, fault, caplog):
    cluster.apply(*(pod(ns, name) for name in "abcde"))
    front.intercept = first_times(3, fault)
    objects.watch(PODS)
    await until(lambda: names(objects.cached(PODS), ns) == list("abcde"))
    assert (len(first_pages(front)), caplog.messages) == (4, [])


async def test_a_list_outlives_its_snapshot(cluster, front, client, objects, ns):
    def age_the_token(request):
        if token := request.params.get("continue"):
            position = json.loads(base64.urlsafe_b64decode(token + "=="))
            if position["rv"] > 0:
                aged = json.dumps(position | {"rv": 2}).encode()
                request.params["continue"] = base64.urlsafe_b64encode(aged).decode().rstrip("=")

    # The API server does not cache events, so etcd alone decides what has expired.
    events = Resource("", "events", "event", "Event", "v1", True)
    cluster.apply(*(make("v1", "Event", name, ns, involvedObject={"namespace": ns}) for name in "abcde"))
    async with httpx.AsyncClient(trust_env=False) as etcd:
        await etcd.post(f"{cluster.etcd_url}/v3/kv/compaction", json={"revision": 10})
    front.intercept = age_the_token
    assert [item["metadata"]["name"] for item in await client.list_objects(events.path(ns))] == list("abcde")
    assert (len(front.requests), first_pages(front)) == (5, ["2"]), "two of three pages were asked for twice"
    front.requests.clear()
    objects.watch(events)
    await until(lambda: names(objects.cached(events), ns) == list("abcde"))
    assert first_pages(front) == ["2", "0"]


async def test_a_silent_watch_is_believed_for_30_seconds_at_most(cluster, front, objects, clock, ns, monkeypatch):
    monkeypatch.setattr("adapter.kube.watching.WATCH_SECONDS", 1)
    monkeypatch.setattr("adapter.kube.watching.OVERDUE_SECONDS", 1)
    objects.watch(PODS)
    await until(lambda: objects.cached(PODS) is not None)
    front.silent = True
    await asyncio.to_thread(cluster.apply, pod(ns, "unheard"))
    assert names(await objects.index(PODS, ns), ns) in (None, [])

    clock.skipped += 30
    assert names(await objects.index(PODS, ns), ns) == ["unheard"]
    asked = len(front.requests)
    await until(lambda: len(front.requests) > asked)
    await asyncio.sleep(0.2)
    assert objects.cached(PODS) is None, "a new watch that is just as silent proves nothing"

    front.silent = False
    await until(lambda: names(objects.cached(PODS), ns) == ["unheard"])


async def test_a_patch_of_an_old_version_is_a_conflict(cluster, client, ns):
    cluster.apply(item := make("v1", "ConfigMap", "settings", ns))
    read = await client.get_object(path_of(item))
    pinned = {"metadata": {"resourceVersion": read["metadata"]["resourceVersion"]}}
    assert (await client.patch(path_of(item), pinned | {"data": {"a": "1"}}, MERGE_PATCH))["data"] == {"a": "1"}
    with pytest.raises(KubeError) as conflict:
        await client.patch(path_of(item), pinned | {"data": {"a": "2"}}, MERGE_PATCH)
    assert conflict.value.status == 409
