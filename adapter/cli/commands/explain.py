"""`metrics-adapter explain`"""

import argparse

from adapter.cli.commands import arguments
from adapter.cli.commands.own_rules import own_rules
from adapter.cli.commands.running import Report
from adapter.cli.commands.session import Session
from adapter.diagnose import explain, subjects
from adapter.diagnose.explanations import ExplainReport
from adapter.diagnose.looks import Looker
from adapter.diagnose.terminal import progress
from adapter.kube.selectors import parse_selector

USAGE = "WHAT... [-n NAMESPACE] [--config FILE --prometheus-url URL]"
_EXAMPLES = """examples:
  metrics-adapter explain hpa/web -n shop         an HPA's metrics and decision
  metrics-adapter explain pod/web-0               CPU and memory; also node/NAME
  metrics-adapter explain rps svc/web             a custom metric of one object
  metrics-adapter explain rps pods -l app=web     the same of several
  metrics-adapter explain lag -l queue=orders     an external metric

The adapter in the cluster is asked. With --config and --prometheus-url, as the
server has them, the rules run here, which works whatever adapter it has.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument("words", nargs="+", metavar="WHAT", help="hpa/NAME, pod/NAME, or a metric and its objects")
    parser.add_argument("-l", "--selector", default="", help="of objects; of series for an external metric")
    parser.add_argument("--metric-selector", default="", help="of series, as in an HPA's metric.selector")
    parser.add_argument("--at", metavar="TIME", help="an HPA's past decision: RFC 3339, 03:10, or 2h for that long ago")
    arguments.add_output(parser)
    arguments.add_config(parser)
    arguments.add_cluster(parser)
    arguments.add_prometheus(parser)


async def run(session: Session, given: argparse.Namespace) -> Report:
    if given.at is not None:
        # Replay's code is needed for nothing else here.
        from adapter.cli.commands.replay import explain_at

        return await explain_at(session, given)
    rules = session.rules() if given.config or session.has_prometheus else None
    selectors = parse_selector(given.selector), parse_selector(given.metric_selector)
    cluster = await session.cluster()
    namespace = await session.namespace(cluster)
    own = await own_rules(session, rules, cluster) if rules else None
    looker = Looker(cluster, own, with_history=True)
    name = subjects.hpa_named(cluster, given.words)
    with progress("Querying"):
        if name:
            [hpa] = await cluster.hpas(namespace, name)
            return await explain.explain_hpa(looker, hpa)
        request = await subjects.request_for(cluster, own.ours if own else None, given.words, namespace, *selectors)
        return ExplainReport([await explain.explain_request(looker, request)])
