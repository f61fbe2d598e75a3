from fractions import Fraction

import pytest
from msgspec.structs import replace

from cabida.core.admission import Envelope, admit, admit_lowered
from cabida.core.count import COMPONENTS, Count
from cabida.wire.codecs import parse_request

ENVELOPE = Envelope(deployment="local", window=32_768, reserve=4_096, margin=256)


def request(**fields):
    return parse_request("chat", {"messages": [{"role": "user", "content": "Hello"}], **fields})


def count(error=0, **components):
    total = sum(components.values())
    return Count(
        total=total,
        upper_bound=total + error,
        exact=not error,
        method="estimate" if error else "template",
        components=dict.fromkeys(COMPONENTS, 0) | components,
        messages=(components["history"],),
        tools=(),
    )


def test_overflow_names_the_excess_and_the_largest_component():
    verdict = admit(request(), count(template=62, tools=5_500, history=30_000), ENVELOPE)

    assert (verdict.cause, verdict.excess) == ("window", 7_146)
    assert verdict.largest_component == "history"


def test_one_token_separates_admission_from_rejection():
    assert admit(request(), count(history=28_416), ENVELOPE).admitted
    assert admit(request(), count(history=28_417), ENVELOPE).excess == 1


def test_an_estimate_is_judged_by_its_upper_bound():
    verdict = admit(request(), count(history=28_000, error=500), ENVELOPE)

    assert (verdict.input_tokens, verdict.excess) == (28_000, 84)


def test_a_requests_own_cap_replaces_the_reserve():
    verdict = admit(request(max_tokens=100), count(history=32_412), ENVELOPE)

    assert (verdict.admitted, verdict.reserved_output, verdict.input_limit) == (True, 100, 32_412)


@pytest.mark.parametrize(
    ("limit", "enough", "cause"),
    [
        ("max_input_tokens", 1_256, "input_cap"),
        ("max_output_tokens", 500, "output_cap"),
        ("tokens_per_minute", 1_000, "tokens_per_minute"),
    ],
)
def test_a_limit_is_named_once_it_is_passed(limit, enough, cause):
    def cause_at(tokens):
        envelope = replace(ENVELOPE, **{limit: tokens})
        return admit(request(max_tokens=500), count(history=1_000), envelope).cause

    assert (cause_at(enough), cause_at(enough - 1)) == (None, cause)


def test_a_lowered_cap_is_the_room_that_the_input_leaves():
    greedy = request(max_tokens=32_000)

    assert not admit(greedy, count(history=20_000), ENVELOPE).admitted
    assert admit_lowered(greedy, count(history=20_000), ENVELOPE).output_cap == 12_512


def test_a_reserve_can_be_a_share_of_the_input():
    envelope = Envelope(deployment="local", window=3_000, reserve=Fraction(1, 2))

    assert admit(request(), count(history=2_000), envelope).admitted
    assert not admit(request(), count(history=2_001), envelope).admitted


def test_with_no_known_window_any_size_is_admitted():
    verdict = admit(request(), count(history=10**9), Envelope(deployment="local"))

    assert (verdict.admitted, verdict.input_limit) == (True, None)
