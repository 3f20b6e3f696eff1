"""kubernetes-asyncio's kubeconfig loader, without the rest of that library."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

_PACKAGE = "kubernetes_asyncio"
_CLIENT = f"{_PACKAGE}.client"


@cache
def library() -> tuple[Any, Any]:
    """The Configuration class and `load_kube_config`."""
    with nullcontext() if _PACKAGE in sys.modules else _without_api_classes():
        return import_module(_CLIENT).Configuration, import_module(f"{_PACKAGE}.config").load_kube_config


@contextmanager
def _without_api_classes() -> Iterator[None]:
    """Empty packages stand in for the two that import every generated class, which would cost 35 MiB."""
    for name in (_PACKAGE, _CLIENT):
        if spec := find_spec(name):
            sys.modules[name] = module_from_spec(spec)
    configuration = import_module(f"{_CLIENT}.configuration").Configuration
    vars(sys.modules[_CLIENT]).update(Configuration=configuration, ApiClient=None)
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
        del sys.modules[name]
