"""A real control plane for each file, so that their order is of no matter.

Each test has its own namespace, and its own adapter if it needs one.
"""

import itertools
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from lab import workloads
from lab.adapters import Adapter, service_account
from lab.cluster import Cluster
from tests.e2e.api_proxy import ApiProxy
from tests.e2e.helpers import RULES
from tests.e2e.proxy import Proxy

numbers = itertools.count()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start()
        cluster.start_controllers()
        yield cluster
    finally:
        cluster.stop()


@pytest.fixture(scope="module")
def account(cluster):
    return service_account(cluster)


@pytest.fixture(scope="module")
def adapter(cluster, account, prometheus):
    """Registered with the aggregator. Reuse is off, so that a test sees at once what it has written."""
    flags = [f"--config={RULES}", f"--prometheus-url={prometheus.url}", "--metrics-cache-ttl=0", "--v=4"]
    adapter = Adapter(cluster, account, *flags)
    try:
        adapter.wait_until_ready().register()
        yield adapter
    finally:
        adapter.stop()


@pytest.fixture
def start(cluster, account, prometheus, tmp_path):
    """Starts another adapter. `rules` is a path, a dict, or None for no --config."""
    started = []

    def start(*flags, rules=RULES, url=prometheus.url, kubeconfig=account, ready=True, **options):
        if isinstance(rules, dict):
            (path := tmp_path / f"rules-{next(numbers)}.yaml").write_text(yaml.safe_dump(rules))
            rules = path
        config = [f"--config={rules}"] if rules else []
        started.append(Adapter(cluster, kubeconfig, *config, f"--prometheus-url={url}", *flags, **options))
        return started[-1].wait_until_ready() if ready else started[-1]

    yield start
    for each in started:
        each.stop()
        assert "Traceback" not in each.process.log()


@pytest.fixture
def register(adapter):
    """Puts another adapter behind the aggregator for one test."""
    yield lambda other: other.register()
    adapter.register()


@pytest.fixture
def proxy(prometheus):
    """Makes proxies in front of the real Prometheus."""
    made = []

    def make(**options):
        made.append(Proxy(options.pop("upstream", prometheus.url), **options))
        return made[-1]

    yield make
    for each in made:
        each.stop()


@pytest.fixture
def front(cluster):
    """A proxy in front of the real API server."""
    proxy = ApiProxy(cluster)
    yield proxy
    proxy.stop()


@pytest.fixture
def ns(cluster):
    name = f"test-{next(numbers)}"
    cluster.apply(workloads.namespace(name))
    yield name
    # So that the controller's workers are not kept busy by earlier tests.
    cluster.api.delete(f"/apis/autoscaling/v2/namespaces/{name}/horizontalpodautoscalers")


@pytest.fixture
def command(cluster):
    def run(name, *arguments, kubeconfig=cluster.kubeconfig):
        login = [] if name == "import-keda" or not kubeconfig else [f"--kubeconfig={kubeconfig}"]
        words = [str(Path(sys.executable).with_name("metrics-adapter")), name, *map(str, arguments), *login]
        done = subprocess.run(words, capture_output=True, text=True, timeout=120)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run
