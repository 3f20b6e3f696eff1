"""The sub-commands' arguments. They follow kubectl, and take the server's flags for Prometheus."""

import argparse
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from adapter.cli import flags, goflags

_EXPLAIN_EXAMPLES = """examples:
  metrics-adapter explain hpa/web -n shop ...             each metric of an HPA
  metrics-adapter explain pod/web-0 ...                   CPU and memory; also node/NAME, pods -l app=web
  metrics-adapter explain requests_per_second svc/web ... a custom metric of one object
  metrics-adapter explain requests_per_second pods -l app=web ...
  metrics-adapter explain queue_depth -l queue=orders ... an external metric
where ... is --config FILE --prometheus-url URL, as the server has them.
"""
_SWITCHES = ("--prometheus-auth-incluster", "--all-namespaces", "--strict")
_EXIT_CODES = "Exits 0 when all is well, 1 on a finding, and 2 when it could not run."


def parse(words: Sequence[str], summaries: Mapping[str, str]) -> argparse.Namespace:
    add = {
        name: argparse.ArgumentParser(
            f"metrics-adapter {name}",
            description=summary if name == "schema" else f"{summary}\n{_EXIT_CODES}",
            usage=f"metrics-adapter {name} {_USAGE[name]}",
            epilog=_EXPLAIN_EXAMPLES if name == "explain" else None,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        for name, summary in summaries.items()
    }
    add["check"].add_argument("files", nargs="+", metavar="FILE", help="rule files, bare or in a ConfigMap")
    add["check"].add_argument("--strict", action="store_true", help="exit 1 on warnings too")
    add["doctor"].add_argument("name", nargs="?", default="", metavar="HPA", help="check only this one")
    add["explain"].add_argument("words", nargs="+", metavar="WHAT", help="see the examples")
    add["explain"].add_argument("-l", "--selector", default="", help="of objects; of series for an external metric")
    add["explain"].add_argument("--metric-selector", default="", help="of series, as in an HPA's metric.selector")
    add["compare"].add_argument("--tolerance", type=_fraction, default=0.05, help="as 0.05 or 5%% (the default)")
    keda = add["import-keda"]
    keda.add_argument("files", nargs="+", metavar="FILE", help="ScaledObjects and their authentications; - is stdin")
    keda.add_argument("-n", "--namespace", default="default", help="for objects that name none")
    keda.add_argument("--adapter-namespace", default="metrics-adapter", help="of the ConfigMap (default %(default)s)")
    keda.add_argument("--secrets-dir", default="/etc/secrets", help="where Secrets will be (default %(default)s)")
    for name in ("check", "doctor", "explain", "compare", "import-keda"):
        plain = "yaml" if name == "import-keda" else "text"
        add[name].add_argument("-o", "--output", choices=[plain, "json"], default=plain)
    for name in ("explain", "compare"):
        add[name].add_argument("--config", metavar="FILE", help="the rule file; default: the packaged resource rules")
    for name in ("check", "doctor", "explain", "compare"):
        _add_cluster(add[name], name)
        _add_prometheus(add[name])
    # As in Go, a switch may be given a value; as in kubectl, flags may stand between the other words.
    rest = [word.removesuffix("=true") if word.startswith(_SWITCHES) else word for word in words[1:]]
    rest = [word for word in rest if word not in (f"{switch}=false" for switch in _SWITCHES)]
    return add[words[0]].parse_intermixed_args(rest, argparse.Namespace(command=words[0]))


_USAGE = {
    "check": "FILE... [--strict] [--prometheus-url URL]",
    "doctor": "[HPA] [-n NAMESPACE | -A] [--prometheus-url URL]",
    "explain": "WHAT... [-n NAMESPACE] [--config FILE] --prometheus-url URL",
    "compare": "[-n NAMESPACE] [--config FILE] --prometheus-url URL",
    "import-keda": "FILE...",
    "schema": "",
}


def _add_cluster(command: argparse.ArgumentParser, name: str) -> None:
    group = command.add_argument_group("Kubernetes" + (" (optional: to know its resources)" if name == "check" else ""))
    group.add_argument("--kubeconfig", default="", metavar="FILE")
    group.add_argument("--context", default="")
    if name != "check":
        default = "all" if name == "compare" else "the context's"
        group.add_argument("-n", "--namespace", default="", help=f"default: {default}")
    if name in ("doctor", "compare"):
        group.add_argument("-A", "--all-namespaces", action="store_true")


def _add_prometheus(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("Prometheus")
    for flag in flags.PROMETHEUS:
        options: dict[str, Any] = {"type": _checked(flag.kind.parse), "metavar": flag.kind.placeholder}
        if flag.kind is goflags.BOOL:
            options = {"action": "store_true"}
        elif flag.kind.repeats:
            options |= {"action": "extend", "type": str, "nargs": 1}
        default = "" if flag.name == "prometheus-url" else flag.default_value
        group.add_argument(f"--{flag.name}", dest=flag.name, default=default, help=flag.help, **options)


def _checked(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def checked(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


def _fraction(text: str) -> float:
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = math.nan
    if not 0 <= value < 1:
        raise argparse.ArgumentTypeError("give a fraction below 1, such as 0.05, or a percentage, such as 5%")
    return value
