"""The planner, on a simulated clock."""

import random

import pytest

from adapter.metrics.demand import BATCH_OBJECTS, QUERY_COST, Demand, batches

TTL = 5


class Sizes(dict):
    def size(self, namespace):
        return self[namespace] if namespace else sum(self.values())

    def namespaces(self):
        return sorted(self)


def simulate(sizes, hpas, rounds=6, alone=False, periods=(15,)):
    """What Prometheus is asked in the last four rounds, as a share of one query a request; and who had to wait."""
    demand, fresh_until, cost, waits = Demand(TTL, sizes, lambda _: alone), dict.fromkeys(sizes, 0), 0, 0

    now = 1

    def fetch(namespaces):
        for batch in batches(namespaces, sizes, lambda _: alone):
            demand.spend(sum(map(sizes.size, batch)), now)
            fresh_until.update(dict.fromkeys(batch, now + TTL))
            yield QUERY_COST + sum(map(sizes.size, batch))

    for turn, (namespace, name) in enumerate(hpas * rounds):
        now += periods[turn // len(hpas) % len(periods)] / len(hpas)
        if turn == 2 * len(hpas):
            cost = waits = 0
        demand.note(namespace, (name,) * 10, now)
        if fresh_until[namespace] <= now:
            waits += 1
            cost += sum(fetch(demand.on_miss(now, lambda each: fresh_until[each] <= now)))  # noqa: B023
        if fresh_until[namespace] <= now:
            demand.spend(10, now)
            cost += QUERY_COST + 10
        if turn % max(1, len(hpas) // 30) == 0:
            cost += sum(fetch(demand.ahead(now, fresh_until.get)))
    requests = len(hpas) * (rounds - 2)
    return cost / (requests * (QUERY_COST + 10)), waits / requests


@pytest.mark.parametrize("size", [10, 100, 10_000])
def test_one_hpa_costs_what_its_own_query_does(size):
    assert simulate(Sizes({f"n{n}": size for n in range(100)}), [("n0", "web")]) == (1, 1)


def test_a_busy_cluster_costs_a_fraction_and_few_callers_wait():
    hpas = [(f"n{n // 10}", f"d{n}") for n in range(1000)]
    random.Random(1).shuffle(hpas)
    cost, waits = simulate(Sizes({f"n{n}": 100 for n in range(100)}), hpas)
    assert cost < 0.55 and waits < 0.1


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_no_mix_of_hpas_costs_much_more_than_a_query_each(seed, alone):
    chance = random.Random(seed)
    sizes = Sizes({f"n{n}": chance.choice([10, 100, 1000, 20_000]) for n in range(chance.randint(1, 50))})
    hpas = [(chance.choice(list(sizes)), f"d{n}") for n in range(chance.choice([2, 5, 30, 300]))]
    assert simulate(sizes, hpas, alone=alone)[0] <= 1.5


@pytest.mark.parametrize("periods", [(100,), (20, 60, 30, 120)])
def test_callers_that_an_overloaded_back_end_makes_late_cost_little_more_than_a_query_each(periods):
    hpas = [(f"n{n // 10}", f"d{n}") for n in range(1000)]
    random.Random(1).shuffle(hpas)
    assert simulate(Sizes({f"n{n}": 100 for n in range(100)}), hpas, periods=periods)[0] <= 1.2


@pytest.mark.parametrize(("alone", "expected"), [(False, 50), (True, 1)])
def test_namespaces_that_nobody_asked_for_are_fetched_only_as_part_of_a_query(alone, expected):
    demand = Demand(TTL, Sizes({f"n{n}": 1 for n in range(50)}), lambda _: alone)
    demand.note("n0", ("a",), 1)
    demand.note("n1", ("b",), 1)
    assert len(demand.on_miss(1, lambda _: True)) == expected


def test_batches_are_bounded_and_lose_nothing():
    sizes = Sizes({f"n{n}": n * 7 % 900 for n in range(200)})
    made = list(batches(sizes, sizes, lambda each: each == "n5"))
    assert sorted(each for batch in made for each in batch) == sorted(sizes) and ["n5"] in made
    assert max(sum(map(sizes.size, batch)) for batch in made) <= BATCH_OBJECTS
