"""Queries on both databases, and what is concluded from them."""

import time

import pytest

from cabida.core.errors import InvalidRequest
from cabida.core.verdict import Verdict
from cabida.insights.advice import advise
from cabida.insights.drift import accuracy
from cabida.insights.growth import read_growth
from cabida.insights.search import Filters, find, find_all
from cabida.insights.traffic import traffic
from cabida.store.outline import Outline, OutlinePart
from cabida.store.records import AttemptRecord, Breach, Details, Fit
from tests.support.records import NOW, record, written
from tests.support.requests import tool, tool_turn, user, words


def test_a_rare_match_is_reached_by_bounded_steps_and_none_is_lost(ledger):
    ids = written(ledger, *(record(n, key_name="rare" if n % 20 == 3 else "a") for n in range(45)))
    filters, found, before, pauses = Filters.parse({"key": "rare"}), [], None, 0

    while True:
        page = find(ledger, filters, limit=2, before=before, scan=7)
        found += [each.id for each in page.records]
        pauses += page.stopped_early
        if not (before := page.older):
            break

    assert (found, pauses) == ([ids[43], ids[23], ids[3]], 6)


def test_filters_combine(ledger):
    ids = written(
        ledger,
        record(0, 900, status="rejected", cause="history"),
        record(1, 801, rerouted=True, deployment="wide"),
        record(2, 800, conversation="other", route="auto"),
        record(900, None, status="invalid", conversation=None),
    )

    def matches(**given):
        return sorted(ids.index(each.id) for each in find_all(ledger, Filters.parse(given), None))

    ago = f"{5 + (int(time.time() * 1000) - NOW) // 60_000}m"  # The suite may have run for long.
    assert matches() == [0, 1, 2, 3]
    assert matches(near="on") == [0, 1]
    assert matches(status="answered", deployment="local") == [2]
    assert matches(conversation="chat", cause="history") == [0]
    assert matches(rerouted="on") == [1]
    assert matches(since=ago) == [3]
    assert matches(until=ago, route="auto", since="2020-01-01") == [2]
    assert matches(until="9999-12-31") == [0, 1, 2, 3]
    assert matches(key="nul\0 and \ud800") == matches(until="1960-01-01") == []
    latest = find(ledger, Filters(latest_turns=True), limit=9).records
    assert [each.id for each in latest] == [ids[2], ids[1]]


def test_a_mistyped_status_offers_the_nearest():
    with pytest.raises(InvalidRequest, match="Did you mean 'rejected'"):
        Filters.parse({"status": "reject"})


def test_an_export_goes_past_one_batch_and_stops_at_its_limit(ledger, monkeypatch):
    monkeypatch.setattr("cabida.insights.search.BATCH", 4)
    ids = written(ledger, *map(record, range(11)))[::-1]

    assert [each.id for each in find_all(ledger, Filters(), None)] == ids
    assert [each.id for each in find_all(ledger, Filters(), 8)] == ids[:8]


def test_each_request_has_one_outcome_in_the_overview(ledger):
    written(
        ledger,
        record(0, cost_nanos=5),
        record(1, rerouted=True, deployment="wide", cost_nanos=7),
        record(2, status="failed", cause="timeout", rerouted=True),
        record(3, status="rejected", cause="history"),
        record(4, status="rejected", cause="history"),
        record(-90_000, cost_nanos=100),
    )

    day = traffic(ledger, "24h", NOW)

    assert day.outcomes == {"admitted": 1, "rerouted": 1, "failed": 1, "rejected": 2}
    assert day.causes == [("rejected", "history", 2), ("failed", "timeout", 1)]
    assert (day.cost_nanos, list(day.deployments)) == (12, ["wide", "local"])
    assert traffic(ledger, "7d", NOW).cost_nanos == 112


def mapped(second, tokens, index, result_tokens):
    """A record whose latest message is a result of read_log."""
    part = OutlinePart(index, f"messages[{index}]", "tool", "read_log", result_tokens, mark=7)
    details = Details(added=[part.item], outline=Outline([part], opening=1))
    return record(second, tokens, details=details, marks=f"{index + 1} 0 {part.mark:08x} | ")


def test_growth_names_the_jump_and_forecasts_from_the_recent_rate(ledger):
    written(ledger, record(0, 100), record(1, 150), mapped(2, 400, 4, 240), mapped(3, 400, 4, 240))

    growth = read_growth(ledger, "chat")

    assert growth.cause == (
        "Turn 3 added 250 tokens, 240 of them in the result of read_log (messages[4])."
    )
    assert growth.outlook == "At 100 tokens a turn, about 6 more turns will fit."


def test_what_came_before_a_compaction_is_neither_the_cause_nor_the_rate(ledger):
    sizes = (100, 990, 200, None, 220)
    earlier = (record(second, size) for second, size in enumerate(sizes))
    written(ledger, *earlier, mapped(5, 260, 2, 40))

    growth = read_growth(ledger, "chat")

    assert (growth.jump.number, growth.rate, growth.turns_left) == (6, 30, 24)


def test_a_retry_is_measured_against_the_turn_that_it_extends(ledger):
    first = record(0, 100)
    written(ledger, first, record(1, 1200, parent_id=first.id), record(2, 300, parent_id=first.id))

    assert [turn.change for turn in read_growth(ledger, "chat").turns] == [None, 1100, 200]


def test_a_long_conversation_keeps_its_turn_numbers(ledger):
    ids = written(ledger, *(record(n, 10 * n) for n in range(20)))

    shown = read_growth(ledger, "chat", through=ids[14], turns=3)
    uncounted = read_growth(ledger, "chat", turns=3, max_counted=10)

    assert [(turn.number, turn.change) for turn in shown.turns] == [(13, 10), (14, 10), (15, 10)]
    assert (shown.length, uncounted.length) == ("15 turns", "over 10 turns")


def test_where_no_turn_explains_the_size_the_largest_part_is_the_cause(ledger):
    written(ledger, record(0, 850), record(1, 870), record(2, 900))

    assert read_growth(ledger, "chat").cause == "The largest part is history: 900 of 900 tokens."


def call(second, tokens, kind, **fields):
    return record(second, tokens, details=Details(kind=kind), **fields)


def test_the_main_thread_is_found_behind_a_long_run_of_other_calls(ledger):
    main = [record(n, 800 + 20 * n) for n in range(3)]
    written(ledger, *main, *(call(n, 10 * n, "subagent") for n in range(3, 40)))

    growth = read_growth(ledger, "chat", turns=5)

    assert [turn.number for turn in growth.turns] == [36, 37, 38, 39, 40]
    assert [turn.number for turn in growth.thread] == [1, 2, 3]
    assert (growth.latest.input_tokens, growth.rate, growth.turns_left) == (840, 20, 8)


def test_a_conversation_is_near_its_limit_by_its_main_thread(ledger):
    ids = written(
        ledger,
        record(0, 900),
        call(1, 50, "title"),
        record(2, 100, conversation="other"),
        call(3, 900, "subagent", conversation="other"),
    )

    near = find(ledger, Filters(near_limit=True, latest_turns=True), limit=9).records

    assert [each.id for each in near] == ids[:1]


def test_the_turn_after_a_compaction_is_measured_against_the_main_thread(ledger):
    compaction = call(1, 150, "compaction")
    written(ledger, record(0, 900), compaction, record(2, 200, parent_id=compaction.id))

    assert [turn.change for turn in read_growth(ledger, "chat").turns] == [None, None, -700]


def test_a_page_that_begins_within_a_step_of_fit_does_not_call_it_a_new_one(ledger):
    fitted = Details(fit=Fit(history_tokens=2000, components={"history": 2000}, step=1, dropped=4))
    first = record(0, 700, details=fitted)
    later = [record(n, 700, details=fitted, parent_id=first.id) for n in range(2, 9)]
    written(ledger, first, call(1, 50, "title"), *later)

    assert [turn.number for turn in read_growth(ledger, "chat").steps] == [1]
    assert read_growth(ledger, "chat", turns=7).steps == []


def test_drift_uses_only_fair_samples(ledger):
    fair = [record(n, reported_input=r, calibrates=True) for n, r in enumerate((100, 102, 110))]
    written(ledger, *fair, record(5, reported_input=20, truncated=True))

    found = accuracy(ledger, "local")

    assert (found.samples, found.equal, found.above_bound, found.truncated) == (3, 1, 2, 1)
    assert (found.typical, found.worst) == pytest.approx((0.02, 0.1))
    assert accuracy(ledger, "other") is None


def savings(records):
    return {each.kind: (each.tokens, each.total_tokens) for each in advise(records)}


def test_a_healthy_conversation_gets_no_advice():
    assert advise([record(n, 100 * n) for n in range(8)]) == []


@pytest.mark.parametrize(
    ("stop", "limit", "expected"),
    [("stop", 5904, (3584, 17_920)), ("length", 5904, None), ("stop", 3000, None)],
)
def test_a_reserve_is_too_large_only_if_answers_end_early_and_it_sets_the_limit(
    stop, limit, expected
):
    verdict = Verdict(deployment="local", window=10_000, reserved_output=4096, input_limit=limit)
    details = Details(candidates=(verdict,), stop_reason=stop)
    answers = [
        record(n, reserved_output=4096, reported_output=200, details=details) for n in range(5)
    ]

    assert savings(answers).get("output_reserve") == expected
    assert savings(answers[:4]) == {}


def test_a_rule_counts_once_a_request_whichever_items_broke_it():
    repair = AttemptRecord(
        deployment="local", outcome="answered", repair=True, input_tokens=90, output_tokens=10
    )
    findings = [Breach(1, f"tags[{n}]", "max_chars", "error") for n in range(3)]
    broke = Details(findings=[*findings, Breach(1, "title", "tone", "warning")], attempts=[repair])
    records = [record(n, contract="etsy", details=broke if n else Details()) for n in range(3)]

    (advice,) = advise(records)

    assert "max_chars in tags" in advice.title
    assert "2 of 3 requests" in advice.detail
    assert advice.total_tokens == 200


def test_following_the_advice_saves_what_it_said(serve, upstream):
    gateway = serve(deployments={"hosted": {"base_url": upstream.url, "tokenizer": "o200k_base"}})
    used, unused, log = tool("read_file"), tool("never_called", words(200)), words(300)

    def size(tools, second_result):
        messages = [user("Look."), *tool_turn({"a": log}), *tool_turn({"b": second_result})]
        reply = gateway.chat({"messages": messages, "tools": tools})
        return int(reply.headers["x-cabida-input-tokens"])

    before, *_ = [size([used, unused], log) for _ in range(3)]
    promised = savings(gateway.records())

    assert promised["unused_tools"][0] == pytest.approx(before - size([used], log), rel=0.1)
    shorter = size([used, unused], "")
    assert promised["repeated_results"][0] == pytest.approx(before - shorter, rel=0.1)
    assert "unused_tools" not in savings(gateway.records()[:2])
