"""`doctor` on real HPAs. A false alarm is a bug, so healthy ones are tested as hard as broken ones."""

import json
import time

import pytest

from lab import workloads
from lab.adapters import grant
from lab.cluster import path_of
from lab.prometheus import Series
from lab.workloads import cpu_metric, hpa, make, named_metric, pod, pod_spec, usage
from tests.e2e.helpers import CUSTOM, EXTERNAL, eventually, gauge, hpa_condition, install_crd, measured_workload, serves

pytestmark = pytest.mark.usefixtures("adapter")
AT_TARGET = cpu_metric(200)
SIZE = "machine.openshift.io/cluster-api-autoscaler-node-group-{}-size"


@pytest.fixture
def doctor(command, ns):
    """Each autoscaler's findings, as text."""

    def doctor(*arguments, **options):
        done = command("doctor", "-n", ns, "-o", "json", *arguments, **options)
        found = {
            each["name"]: " | ".join(f"{one['check']}: {one['cause']} {one['fix']}" for one in each["findings"])
            for each in json.loads(done.stdout)["autoscalers"]
        }
        assert done.returncode == any(found.values())
        return found

    return doctor


def target(api_version, kind, name):
    return {"apiVersion": api_version, "kind": kind, "name": name}


def unplaced(ns, name, app):
    spec = {key: value for key, value in pod_spec().items() if key != "nodeName"}
    return make("v1", "Pod", name, ns, {"app": app}, spec=spec)


def test_healthy_hpas_raise_no_alarm(cluster, prometheus, doctor, command, ns):
    install_crd(cluster, "rollouts.example.org", "Rollout", scale=True)
    names = ("old-version", "lower-case", "custom-kind", "all-types", "growing", "fixed")
    for name in names:
        measured_workload(cluster, prometheus, ns, name, pod_spec(init=["migrate"]))
    prometheus.write(gauge("app_fine", 1, ns, pod=f"all-types-{n}", service="web") for n in range(2))
    prometheus.write([gauge("queue_Fine", 2, ns, queue="q")])
    new, evicted = pod(ns, "growing-new", {"app": "growing"}), pod(ns, "growing-evicted", {"app": "growing"})
    new["status"]["startTime"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    evicted["status"] = {"phase": "Failed"}
    rollout = make("rollouts.example.org/v1", "Rollout", "r", ns, spec={"replicas": 2})
    all_types = [
        cpu_metric(200, "app"),
        named_metric("Pods", "fine", "1"),
        named_metric("Object", "fine", "1", describedObject=target("v1", "Service", "web")),
        named_metric("Object", "fine", "1", describedObject=target("v1", "Namespace", ns)),
        named_metric("External", "queue_Fine", "1", {"queue": "q"}),
    ]
    fixed = hpa(ns, "fixed", cpu_metric(10), most=2)
    fixed["spec"]["minReplicas"] = 2
    cluster.apply(
        *(new, evicted, unplaced(ns, "growing-pending", "growing"), fixed),
        rollout | {"status": {"replicas": 2, "selector": "app=custom-kind"}},
        hpa(ns, "old-version", AT_TARGET, target=target("apps/v1beta1", "Deployment", "old-version")),
        hpa(ns, "custom-kind", AT_TARGET, target=target("rollouts.example.org/v1alpha1", "Rollout", "r")),
        hpa(ns, "lower-case", AT_TARGET, target=target("apps/v1", "deployment", "lower-case")),
        hpa(ns, "all-types", *all_types),
        hpa(ns, "growing", AT_TARGET),
    )
    for name in names:
        hpa_condition(cluster, ns, name, "ScalingActive", "ValidMetricFound")
    assert set(doctor().values()) == {""}
    shown = command("doctor", "-n", ns).stdout
    assert f"ok   HPA {ns}/old-version\n" in shown and shown.endswith("6 autoscalers, 0 findings.\n")
    assert "\x1b" not in shown


def test_targets_that_the_controller_cannot_resolve(cluster, prometheus, doctor, ns):
    install_crd(cluster, "plain.example.org", "Gadget")
    measured_workload(cluster, prometheus, ns)
    cluster.apply(
        make("plain.example.org/v1", "Gadget", "g", ns),
        *workloads.workload(ns, "off", 0),
        hpa(ns, "extensions", AT_TARGET, target=target("extensions/v1beta1", "Deployment", "web")),
        hpa(ns, "typo", AT_TARGET, target=target("apps/v1", "Deployment", "wbe")),
        hpa(ns, "other-kind", AT_TARGET, target=target("apps/v1", "StatefulSet", "web")),
        hpa(ns, "no-scale", AT_TARGET, target=target("plain.example.org/v1", "Gadget", "g")),
        hpa(ns, "off", AT_TARGET),
    )
    hpa_condition(cluster, ns, "extensions", "AbleToScale", "FailedGetScale")
    found = doctor()
    assert "extensions is not served by this cluster, but Deployment web exists in apps/v1" in found["extensions"]
    assert "Did you mean web?" in found["typo"]
    assert "there is a Deployment of that name" in found["other-kind"]
    assert "no scale subresource" in found["no-scale"]
    assert "0 replicas" in found["off"]


def test_metrics_requests_pods_and_the_maximum(cluster, prometheus, doctor, ns):
    for name in ("typo", "empty", "unscraped", "pinned", "container"):
        measured_workload(cluster, prometheus, ns, name)
    measured_workload(cluster, prometheus, ns, "no-request", pod_spec(cpu=""))
    prometheus.write([gauge("app_checkouts", 1, ns, pod="typo-0"), gauge("queue_known", 1, ns, queue="q")])
    never_ready = pod(ns, "unscraped-unready", {"app": "unscraped"})
    never_ready["status"]["conditions"][0]["status"] = "False"
    prometheus.write(usage(ns, "unscraped-unready"))
    cluster.apply(
        pod(ns, "unscraped-2", {"app": "unscraped"}),
        never_ready,
        hpa(ns, "typo", named_metric("Pods", "chekouts", "1")),
        hpa(ns, "empty", named_metric("External", "queue_known", "1", {"queue": "other"})),
        hpa(ns, "container", cpu_metric(200, "ap")),
        hpa(ns, "pinned", cpu_metric(50), most=2),
        *(hpa(ns, name, AT_TARGET) for name in ("unscraped", "no-request")),
    )
    hpa_condition(cluster, ns, "pinned", "ScalingLimited", "TooManyReplicas")
    serves(cluster.api, f"{CUSTOM}/namespaces/{ns}/pods/typo-0/checkouts", {"typo-0": "1"})
    serves(cluster.api, f"{EXTERNAL}/namespaces/{ns}/queue_known", {"q": "1"})
    found = doctor()
    assert "Did you mean checkouts" in found["typo"]
    assert "is empty" in found["empty"]
    assert "no container ap" in found["container"]
    assert "pinned at maxReplicas (2)" in found["pinned"]
    assert "Container app has no cpu request" in found["no-request"]
    assert "(unscraped-2): they have no sample" in found["unscraped"]
    assert "(unscraped-unready): they have never been Ready" in found["unscraped"]


def test_settings_that_cannot_work(cluster, prometheus, doctor, ns):
    for name in ("type", "target", "milli", "disabled"):
        measured_workload(cluster, prometheus, ns, name)
    prometheus.write([gauge("queue_mistyped", 1, ns, queue="q")])
    serves(cluster.api, f"{EXTERNAL}/namespaces/{ns}/queue_mistyped", {"q": "1"})
    no_target = named_metric("Object", "any", "1", describedObject=target("v1", "Service", "web"))
    no_target["object"]["target"]["type"] = "Value"
    milli = {"name": "memory", "target": {"type": "AverageValue", "averageValue": "500m"}}
    disabled = hpa(ns, "disabled", cpu_metric(50))
    disabled["spec"]["behavior"] = {"scaleUp": {"selectPolicy": "Disabled"}}
    cluster.apply(
        hpa(ns, "type", named_metric("Pods", "queue_mistyped", "1")),
        hpa(ns, "target", no_target),
        hpa(ns, "milli", {"type": "Resource", "resource": milli}),
        disabled,
    )
    hpa_condition(cluster, ns, "disabled", "ScalingLimited", "ScaleUpLimit")
    said = hpa_condition(cluster, ns, "target", "ScalingActive", "FailedGetObjectMetric")["message"]
    found = doctor()
    assert "invalid object metric source" in said and "no number that fits" in found["target"]
    assert "type in the HPA to External" in found["type"]
    assert "Write 500Mi" in found["milli"]
    assert "scaling up is disabled" in found["disabled"]


def test_an_api_service_that_is_down_or_missing(cluster, prometheus, doctor, register, ns):
    measured_workload(cluster, prometheus, ns)
    cluster.apply(hpa(ns, "web", named_metric("External", "queue_depth", "1")))
    service = make("apiregistration.k8s.io/v1", "APIService", "v1beta1.external.metrics.k8s.io")
    cluster.patch(path_of(service), {"spec": {"service": {"name": "gone"}}})
    eventually(lambda: "is not available: ServiceNotFound" in doctor()["web"], True)
    cluster.delete(service)
    assert "No APIService serves external.metrics.k8s.io" in doctor()["web"]


def test_machine_autoscalers_after_machine_sets_moved_group(cluster, doctor, ns):
    def autoscaler(name, group, machines):
        spec = {"scaleTargetRef": target(f"{group}/v1", "MachineSet", machines)}
        return make("autoscaling.openshift.io/v1", "MachineAutoscaler", name, ns, spec=spec)

    for group in ("cluster.k8s.io", "machine.openshift.io"):
        install_crd(cluster, group, "MachineSet", scale=True)
    install_crd(cluster, "autoscaling.openshift.io", "MachineAutoscaler")
    annotated, bare = (make("machine.openshift.io/v1", "MachineSet", name, ns) for name in ("annotated", "bare"))
    annotated["metadata"]["annotations"] = {SIZE.format("min"): "1", SIZE.format("max"): "3"}
    bare["metadata"]["annotations"] = {SIZE.format("min"): "1"}
    cluster.apply(
        *(annotated, bare),
        autoscaler("healthy", "machine.openshift.io", "annotated"),
        autoscaler("old-group", "cluster.k8s.io", "annotated"),
        autoscaler("ignored", "machine.openshift.io", "bare"),
    )
    eventually(lambda: "ignored" in doctor(), True)
    found = doctor()
    assert found["healthy"] == ""
    assert "group cluster.k8s.io, but MachineSet annotated exists in machine.openshift.io/v1" in found["old-group"]
    assert f"lacks {SIZE.format('max')}," in found["ignored"]


def test_pods_are_pending_because_the_cluster_autoscaler_is_at_its_limit(cluster, prometheus, doctor, ns):
    skipped, url = "cluster_autoscaler_skipped_scale_events_count", f"--prometheus-url={prometheus.url}"
    for name in ("web", "unaffected"):
        measured_workload(cluster, prometheus, ns, name)
        cluster.apply(hpa(ns, name, AT_TARGET))
    cluster.apply(unplaced(ns, "web-2", "web"))
    prometheus.write(
        [
            Series("cluster_autoscaler_cluster_cpu_current_cores", {}, 28),
            Series("cluster_autoscaler_cpu_limits_cores", {"direction": "maximum"}, 30),
            Series(skipped, {"direction": "up", "reason": "MemoryResourceLimit"}, 5),
            Series(skipped, {"direction": "down", "reason": "CpuResourceLimit"}, rate=0.1),
        ]
    )
    assert doctor(url) == {"web": "", "unaffected": ""}
    prometheus.write([Series(skipped, {"direction": "up", "reason": "CpuResourceLimit"}, rate=0.1)])
    found = doctor(url)
    assert "web-2" in found["web"] and "reason CpuResourceLimit. The cluster has 28 of at most 30 cores" in found["web"]
    assert found["unaffected"] == ""


def test_reading_rights_in_one_namespace_are_enough(cluster, prometheus, doctor, command, ns):
    measured_workload(cluster, prometheus, ns)
    cluster.apply(hpa(ns, "web", AT_TARGET))
    viewer = cluster.write_kubeconfig("viewer", {"token": cluster.tokens["nobody"]})
    assert command("doctor", "-n", ns, kubeconfig=viewer).returncode == 2
    rights = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]
    grant(cluster, ns, {"kind": "User", "name": "nobody"}, rights, in_namespace=ns)
    assert doctor(kubeconfig=viewer) == {"web": ""}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-n", "nowhere"], "no namespace nowhere"),
        (["--context", "nope"], "no context nope"),
        (["absent"], "no HPA absent"),
    ],
)
def test_when_it_cannot_run(command, arguments, words):
    done = command("doctor", *arguments)
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr
