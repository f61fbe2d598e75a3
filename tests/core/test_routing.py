import pytest

from cabida.core.routing import Standing, rank
from cabida.core.verdict import Verdict

CHEAP = Verdict(deployment="cheap", input_limit=8_000, expected_nanos=1_000)
WIDE = Verdict(deployment="wide", input_limit=100_000, expected_nanos=5_000)
UNPRICED = Verdict(deployment="unpriced", input_limit=32_000)


def overflowing(name, excess):
    return Verdict(
        deployment=name, cause="window", excess=excess, components={"history": 1}, expected_nanos=1
    )


def rank_by_name(verdicts, strategy="cheapest", **standings):
    """The verdicts by deployment, best first, and whether the route's favourite was passed over."""
    known = [standings.get(verdict.deployment, Standing()) for verdict in verdicts]
    ranked, passed_over = rank(verdicts, known, strategy)
    return {verdict.deployment: verdict for _, verdict in ranked}, passed_over


@pytest.mark.parametrize(
    ("strategy", "order"),
    [
        ("cheapest", ["cheap", "wide", "unpriced"]),
        ("largest", ["wide", "unpriced", "cheap"]),
        ("priority", ["unpriced", "wide", "cheap"]),
    ],
)
def test_each_strategy_has_its_order(strategy, order):
    ranked, passed_over = rank_by_name([UNPRICED, WIDE, CHEAP], strategy)

    assert (list(ranked), passed_over) == (order, False)


def test_each_loser_is_told_why_it_lost():
    ranked, _ = rank_by_name([UNPRICED, WIDE, CHEAP])

    assert [verdict.reason for verdict in ranked.values()] == [
        None,
        "it would cost $0.000005, against $0.000001",
        "its price is unknown",
    ]


def test_a_stated_priority_comes_before_the_listed_order():
    ranked, _ = rank_by_name([CHEAP, WIDE], "priority", wide=Standing(priority=1))

    assert list(ranked) == ["wide", "cheap"]


def test_a_deployment_that_is_cooling_down_is_tried_last():
    ranked, passed_over = rank_by_name([CHEAP, WIDE], cheap=Standing(handicap="cooling down"))

    assert (list(ranked), passed_over) == (["wide", "cheap"], True)
    assert ranked["cheap"].reason == "cooling down"


def test_a_conversation_stays_where_its_prompt_is_cached():
    ranked, passed_over = rank_by_name([CHEAP, WIDE], wide=Standing(holds_conversation=True))

    assert (list(ranked), passed_over) == (["wide", "cheap"], False)


def test_those_ruled_out_come_last_with_the_nearest_miss_first():
    toolless = Verdict(deployment="toolless", cause="tools")

    ranked, passed_over = rank_by_name(
        [toolless, overflowing("far", 900), overflowing("near", 3), WIDE]
    )

    assert (list(ranked), passed_over) == (["wide", "near", "far", "toolless"], True)
