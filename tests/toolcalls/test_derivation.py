"""Made-up templates, in dialects that no model has, are read with no release."""

import random

import pytest

from cabida.toolcalls.derivation import derive_from_template
from cabida.toolcalls.dialects import Dialect
from cabida.toolcalls.recovery import Context, Reading, read_answer
from tests.support.text_calls import (
    CALLS,
    DIALECTS,
    OFFER,
    PLAIN,
    derive_made_up,
    list_calls,
    read_both_ways,
    render_made_up,
)


@pytest.mark.parametrize("name", DIALECTS)
def test_what_a_template_renders_is_read_back(name):
    context = Context(OFFER, derive_made_up(name))
    for calls in (*([call] for call in CALLS), CALLS):
        text = render_made_up(name, calls, "I will look.")
        for written in (text, text.removesuffix("</do>")) if calls[-1][1] else (text,):
            reading = read_both_ways(written, context, random.Random(0))
            assert (reading.text, list_calls(reading.calls)) == ("I will look.", calls)
    assert read_answer(text, PLAIN).text != "I will look."
    cut = text[: text.index("return")]
    assert read_answer(cut, context, cut_off=True) == Reading(cut, fault="unreadable_call")
    assert read_answer("<muse>Hm.</muse>Six.", context) == Reading("Six.", "Hm.")


@pytest.mark.parametrize(
    "template",
    ["{% for", "{{ raise_exception('No.') }}", "{% for m in messages %}{{m.content}}{% endfor %}"],
)
def test_a_template_that_shows_no_calls_gives_no_forms(template):
    assert derive_from_template(template, {}) == Dialect()
