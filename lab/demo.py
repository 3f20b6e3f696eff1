"""`make demo`: the real HPA controller scales a Deployment on what the adapter serves."""

import json
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from rich.console import Console

from lab import workloads
from lab.adapters import Adapter, service_account
from lab.cluster import Cluster
from lab.processes import wait_for
from lab.prometheus import Prometheus
from lab.scratch import scratch
from lab.simulation import NAMESPACE, Simulation
from lab.tools import PREFIX

RULES = Path(__file__).with_name("demo-rules.yaml")
console = Console(highlight=False, markup=False, soft_wrap=True)


def step(text: str) -> None:
    console.print(f"\n==> {text}", style="bold cyan")


def show(cluster: Cluster, *arguments: str) -> None:
    console.print(f"$ kubectl {' '.join(arguments)}", style="bold")
    done = cluster.kubectl(*arguments)
    if done.returncode:
        raise RuntimeError(done.stderr)
    if "--raw" in arguments:
        console.print("\n".join(map(json.dumps, json.loads(done.stdout)["items"])))
    else:
        console.print(done.stdout.rstrip())


def start(folder: Path, cleanup: ExitStack) -> tuple[Cluster, Prometheus]:
    step("Starting etcd and kube-apiserver")
    cluster = Cluster(folder)
    cleanup.callback(cluster.stop)
    cluster.start()
    web = workloads.deployment(NAMESPACE, "web", 2, workloads.pod_spec(init=["migrate"]))
    cluster.apply(workloads.node("node-0"), workloads.namespace(NAMESPACE), web)

    step("Starting Prometheus, and simulated workloads for it to scrape")
    simulation = Simulation(cluster)
    cleanup.callback(simulation.stop)
    job = {"job_name": "simulation", "honor_labels": True, "static_configs": [{"targets": [simulation.address]}]}
    prometheus = Prometheus(folder / "prometheus", {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
    cleanup.callback(prometheus.stop)

    step("Starting metrics-adapter, and registering its APIServices")
    adapter = Adapter(cluster, service_account(cluster), f"--config={RULES}", f"--prometheus-url={prometheus.url}")
    cleanup.callback(adapter.stop)
    adapter.wait_until_ready().register()

    step("Starting kube-controller-manager, and waiting for the first samples")
    cluster.start_controllers(["deployment-controller", "replicaset-controller"])
    return cluster, prometheus


def wait_for_pods(cluster: Cluster, count: int) -> None:
    path = f"/apis/metrics.k8s.io/v1beta1/namespaces/{NAMESPACE}/pods"
    wait_for(lambda: len(cluster.api.get(path).json().get("items", ())) >= count, f"{count} pods with metrics", 90, 1)


def tour(cluster: Cluster) -> None:
    wait_for_pods(cluster, 2)
    step("Every container has CPU and memory, the finished init container too")
    show(cluster, "top", "pods", "--containers", "-n", NAMESPACE)
    step("A custom metric and an external one")
    custom = f"/apis/custom.metrics.k8s.io/v1beta2/namespaces/{NAMESPACE}/pods/%2A/http_requests_per_second"
    show(cluster, "get", "--raw", custom)
    show(cluster, "get", "--raw", f"/apis/external.metrics.k8s.io/v1beta1/namespaces/{NAMESPACE}/queue_depth")

    step("Creating an HPA: each pod uses 200m, and should use 110m")
    cluster.apply(workloads.hpa(NAMESPACE, "web", workloads.cpu_metric(110), most=10))
    scale = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/web/scale"
    replicas = wait_for(lambda: (n := cluster.get(scale)["spec"]["replicas"]) > 2 and n, "the HPA to scale", 90)
    wait_for_pods(cluster, replicas)
    show(cluster, "get", "hpa,deployment", "-n", NAMESPACE)
    console.print(f"\nThe HPA scaled web from 2 to {replicas} replicas.", style="bold green")


def stay_up(cluster: Cluster, prometheus: Prometheus) -> None:
    step("The lab stays up until Ctrl-C. In another terminal:")
    console.print(
        f'export KUBECONFIG={cluster.kubeconfig} PATH="{PREFIX / "bin"}:{Path(sys.executable).parent}:$PATH"\n'
        f"kubectl top pods -n {NAMESPACE}\n"
        "metrics-adapter doctor -A\n"
        f"metrics-adapter explain hpa/web -n {NAMESPACE} --config {RULES} --prometheus-url {prometheus.url}"
    )
    while True:
        time.sleep(3600)


def main() -> int:
    scaled = False
    try:
        with scratch() as (folder, cleanup):
            cluster, prometheus = start(folder, cleanup)
            tour(cluster)
            scaled = True
            if sys.stdout.isatty():
                stay_up(cluster, prometheus)
    except KeyboardInterrupt:
        return 0 if scaled else 130
    except (RuntimeError, TimeoutError) as error:
        console.print(f"The demo failed: {error}", style="bold red")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
