"""The ways in which the HPA controller's requests arrive."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from lab.bench.dataset import Deployment

# kube-controller-manager's defaults.
PERIOD_SECONDS = 15
WORKERS = 5
DEFAULT_QPS = 20


@dataclass(frozen=True)
class Shape:
    # With its default --kube-api-qps, the controller reconciles 20 HPAs a second and no more.
    rate_limited: bool
    # A controller that has just started goes namespace by namespace. Its later rounds do not.
    shuffled: bool
    # Whether the HPAs were made at different moments of the period.
    staggered: bool = False

    def order(self, deployments: Sequence[Deployment]) -> list[Deployment]:
        return random.Random(1).sample(deployments, len(deployments)) if self.shuffled else list(deployments)

    def warm_up_seconds(self, hpas: int, replicas: int) -> float:
        """How long it is until an adapter has seen every HPA, in the order that will stay."""
        if not self.rate_limited:
            # One of several replicas needs two more rounds to see that it gets its callers by chance.
            return PERIOD_SECONDS * (3 if replicas > 1 else 1)
        if not self.shuffled:
            return 0  # This shape is the first round itself.
        # Under the rate limit, the controller's resync shuffles the second round. Later ones mostly keep that order.
        return PERIOD_SECONDS + 2 * hpas / DEFAULT_QPS


SHAPES = {
    "trickle": Shape(rate_limited=True, shuffled=True),
    "burst": Shape(rate_limited=False, shuffled=False),
    "spread": Shape(rate_limited=False, shuffled=True, staggered=True),
    "first-round": Shape(rate_limited=True, shuffled=False),
}


@dataclass(frozen=True)
class Traffic:
    """What was asked of the adapter in one run."""

    reconciliations: float
    # The mean time that a reconciliation took.
    wait_seconds: float
    # For each API, the time that each request took.
    request_seconds: dict[str, list[float]]
    # The same for the requests before those, which count only towards the percentiles.
    warm_up_request_seconds: list[float]
