import subprocess
import sys

SCRIPT = """
import gc
from adapter.kube.kubeconfig import library

library()
assert not any(isinstance(each, type) and each.__name__ == "V1Pod" for each in gc.get_objects())

from kubernetes_asyncio import client

print(client.V1Pod.__name__)
"""


def test_the_loader_comes_without_the_api_classes_and_leaves_the_library_importable():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("V1Pod\n", "")
