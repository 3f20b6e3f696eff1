"""manifests/, the Dockerfile, and the deployments that prometheus-adapter's users have."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from lab import workloads
from lab.adapters import Adapter, service_account
from lab.cluster import https
from lab.workloads import cpu_metric, hpa, make
from tests.e2e.helpers import (
    CUSTOM,
    RESOURCE,
    ROOT,
    containers,
    eventually,
    gauge,
    measured_workload,
    replicas,
    serves,
)

USED = {f"web-{n}": {"app": ("200m", "100Mi")} for n in range(2)}


@pytest.fixture
def build(cluster, tmp_path):
    def build(*components):
        shutil.copytree(ROOT / "manifests", tmp_path / "manifests", dirs_exist_ok=True)
        overlay = {"resources": ["manifests/base"], "components": [f"manifests/components/{c}" for c in components]}
        (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
        done = cluster.kubectl("kustomize", str(tmp_path if components else ROOT / "manifests"))
        assert done.stderr == ""
        return list(yaml.safe_load_all(done.stdout))

    return build


def of_kind(items, kind):
    return [each for each in items if each["kind"] == kind]


def container_of(items):
    return of_kind(items, "Deployment")[0]["spec"]["template"]["spec"]["containers"][0]


def test_the_manifests_serve_the_hpa(cluster, prometheus, start, adapter, build, ns, tmp_path, request):
    items, home = build(), "metrics-adapter"
    inside = [each for each in items if each["kind"] not in ("Service", "APIService")]
    applied = cluster.kubectl("apply", "--warnings-as-errors", "-f", "-", stdin=yaml.safe_dump_all(inside))
    assert (applied.returncode, applied.stderr) == (0, "")
    template = of_kind(items, "Deployment")[0]["spec"]["template"]
    as_pod = json.dumps(make("v1", "Pod", "admitted", home, spec=template["spec"]))
    assert cluster.kubectl("create", "--dry-run=server", "-f", "-", stdin=as_pod).stderr == ""

    rules = cluster.get(f"/api/v1/namespaces/{home}/configmaps/metrics-adapter")["data"]["config.yaml"]
    (tmp_path / "config.yaml").write_text(rules)
    container = container_of(items)
    arguments = [each.replace("/etc/adapter", str(tmp_path)) for each in container["args"]]
    token = cluster.account_token(home, template["spec"]["serviceAccountName"])
    login = cluster.write_kubeconfig(home, {"token": token})
    deployed = start(*arguments, f"--prometheus-url={prometheus.url}", rules=None, kubeconfig=login)
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert https(deployed.url).get(container[probe]["httpGet"]["path"]).text == "ok"

    request.addfinalizer(adapter.register)
    cluster.apply(make("v1", "Service", home, home, spec={"type": "ExternalName", "externalName": "localhost"}))
    for service in of_kind(items, "APIService"):
        service["spec"]["service"]["port"] = deployed.port
        cluster.apply(service)
    deployed.wait_until_registered()
    measured_workload(cluster, prometheus, ns)
    cluster.apply(hpa(ns, "web", cpu_metric(100)))
    eventually(lambda: replicas(cluster, ns), 4, 45)
    assert 'api="resource"' in deployed.admin.get("/metrics").text
    assert "WARNING" not in deployed.process.log()


def test_the_manifests_start_with_the_default_rules():
    rules = (yaml.safe_load((ROOT / each).read_text()) for each in ("manifests/base/config.yaml", "rules/default.yaml"))
    assert next(rules) == next(rules)


@pytest.mark.parametrize(
    ("component", "group"),
    [("resource", "metrics.k8s.io"), ("custom", "custom.metrics.k8s.io"), ("external", "external.metrics.k8s.io")],
)
def test_each_api_can_be_had_alone(build, component, group):
    assert {each["spec"]["group"] for each in of_kind(build(f"{component}-metrics"), "APIService")} == {group}


def test_the_cert_manager_and_monitoring_components(build):
    items = build("resource-metrics", "custom-metrics", "cert-manager", "monitoring")
    for service in of_kind(items, "APIService"):
        assert "insecureSkipTLSVerify" not in service["spec"]
        certificate = service["metadata"]["annotations"]["cert-manager.io/inject-ca-from"].partition("/")[2]
        [issued] = [each for each in of_kind(items, "Certificate") if each["metadata"]["name"] == certificate]
        assert "{name}.{namespace}.svc".format_map(service["spec"]["service"]) in issued["spec"]["dnsNames"]
    assert "--tls-cert-file=/etc/tls/tls.crt" in container_of(items)["args"]
    [monitor], [service] = of_kind(items, "ServiceMonitor"), of_kind(items, "Service")
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]


def test_the_helm_charts_rights_without_resource_rules(cluster, prometheus, start, ns):
    resources = ["namespaces", "pods", "services", "configmaps"]
    login = service_account(
        cluster, ns, [{"apiGroups": [""], "resources": resources, "verbs": ["get", "list", "watch"]}]
    )
    rules = {"rules": yaml.safe_load((ROOT / "tests/e2e/rules.yaml").read_text())["rules"]}
    cluster.apply(workloads.pod(ns, "a"))
    prometheus.write([gauge("app_chart", 1, ns, pod="a")])
    deployed = start("--v=4", rules=rules, kubeconfig=login)
    serves(deployed.admin, f"{CUSTOM}/namespaces/{ns}/pods/*/chart", {"a": "1"})
    assert "WARNING" not in deployed.process.log()


def replay(dockerfile, root):
    """Runs the COPY and RUN steps with `root` as /. The stages share it, so COPY --from has nothing to do."""
    shutil.copytree(Path(json.__file__).parent, root / "usr/local/lib/json", ignore=shutil.ignore_patterns("*.pyc"))
    (root / "bin").mkdir()
    (root / "bin/python").symlink_to(Path(sys.executable).resolve())
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(ROOT / ".lab" / "wheels"), "PIP_CONFIG_FILE": os.devnull}
    env, folder, settings = offline | {"PATH": f"{root}/bin:/usr/bin:/bin"}, root, {}
    for word, rest in re.findall(r"^([A-Z]+) (.*)$", dockerfile.replace("\\\n", ""), re.MULTILINE):
        settings[word], rest = rest, re.sub(r"(^| )/(?=\w)", rf"\1{root}/", rest)
        if word == "WORKDIR":
            (folder := Path(rest)).mkdir()
        elif word == "COPY" and not rest.startswith("--from"):
            *sources, target = rest.split()
            assert {f"!{each}" for each in sources} <= set((ROOT / ".dockerignore").read_text().split())
            subprocess.run(["cp", "-R", *(ROOT / each for each in sources), target], cwd=folder, check=True)
        elif word == "RUN":
            subprocess.run(["sh", "-c", rest], cwd=folder, env=env, check=True)
    return settings


def test_the_steps_of_the_dockerfile_give_a_server(cluster, prometheus, account, ns, tmp_path, request):
    settings = replay((ROOT / "Dockerfile").read_text(), tmp_path)
    assert re.fullmatch(r"[1-9]\d*:\d+", settings["USER"]) and settings["ENTRYPOINT"] == '["/adapter"]'
    shutil.rmtree(tmp_path / "src")
    [package] = tmp_path.glob("opt/venv/lib/*/site-packages/adapter")
    assert len(list(package.rglob("*.pyc"))) == len(list(package.rglob("*.py")))
    assert not package.with_name("lab").exists()
    before = set(tmp_path.rglob("*"))

    measured_workload(cluster, prometheus, ns)
    flags = [f"--kubeconfig={account}", f"--prometheus-url={prometheus.url}"]
    installed = Adapter(cluster, None, *flags, command=[str(tmp_path / "adapter")])
    request.addfinalizer(installed.stop)
    serves(installed.wait_until_ready().admin, f"{RESOURCE}/namespaces/{ns}/pods", USED, containers)
    assert str(package / "shipped" / "default.yaml") in installed.process.log()
    assert set(tmp_path.rglob("*")) == before, "the root file system is read-only"
