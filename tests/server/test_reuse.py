from adapter.kube.records import Record
from adapter.metrics.answers import Answer, Usage
from adapter.server import bodies, reuse
from adapter.server.requests import read_target


async def reply(version="v1", labels=None, cores=0.2, time=1, window=60):
    answer = Answer([Usage("a", Record("web", labels or {}), time, [("app", cores, 1024)])], window=window)
    target = read_target("GET", f"/apis/metrics.k8s.io/{version}/namespaces/a/pods")
    return await reuse.encoded(target, answer, lambda: bodies.usage_reply(answer, "PodMetrics", version, single=False))


async def test_a_reply_is_reused_only_for_the_same_request_and_answer():
    assert await reply() is await reply()
    for change in ({"version": "v1beta1"}, {"labels": {"a": "b"}}, {"cores": 0.3}, {"time": 2}, {"window": 120}):
        assert (await reply()).parts != (await reply(**change)).parts
