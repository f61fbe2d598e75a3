import pytest

from cabida.core.errors import LimitExceeded, TemplateRefused
from tests.support.counting.further_requests import ASK, chat, turn
from tests.support.counting.templates import AGENT_TEMPLATE, count

both_dialects = pytest.mark.parametrize("engine", ["llama.cpp", "transformers"])
LOOP = "{%% for i in range(99999) %%}%s{%% endfor %%}"
RUNAWAYS = {
    "nested loops": LOOP % (LOOP % ""),
    "endless output": "{% set s = 'x' * 4000 %}" + LOOP % "{{ s }}",
    "doubling": "{% set n = namespace(s='x') %}" + LOOP % "{% set n.s = n.s + n.s %}",
    "doubling by ~": "{% set n = namespace(s='x') %}" + LOOP % "{% set n.s = n.s ~ n.s %}",
    "doubling a list": "{% set n = namespace(s=[1]) %}" + LOOP % "{% set n.s = n.s + n.s %}",
    "repeating": "{{ 'x' * 10000000000 }}",
    "powers": "{{ 9 ** 99999999 }}",
    "padding": "{{ 'x'.ljust(10000000000) }}",
    "indenting": "{{ 'x\n' | indent(10000000000) }}",
    "formatting": "{{ '%9999999999d' % 1 }}",
    "replacing": "{{ ('x' * 99999).replace('x', 'y' * 99999) }}",
    "joining": "{{ range(99999) | join('y' * 99999) }}",
    "searching": "{% set s = 'x' * 9999999 %}" + LOOP % "{{ 'y' in s }}",
    "recursion": "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
}


@pytest.mark.stress
@both_dialects
@pytest.mark.parametrize("source", RUNAWAYS.values(), ids=RUNAWAYS)
def test_a_runaway_template_meets_a_limit(smol, engine, source):
    with pytest.raises(LimitExceeded, match="limit"):
        count(smol, chat(ASK), engine, template=source)


@both_dialects
@pytest.mark.parametrize("source", ["{{ messages.pop() }}", "{% include 'other.jinja' %}"])
def test_a_template_cannot_change_the_request_or_read_files(smol, engine, source):
    body = chat(ASK)

    with pytest.raises(TemplateRefused):
        count(smol, body, engine, template=source)

    assert body == chat(ASK)


@both_dialects
def test_a_template_cannot_see_pythons_internals(smol, engine):
    source = "{{ ''.__class__ }}{{ namespace().__class__ }}{{ strftime_now.__self__ }}"

    assert count(smol, chat(ASK), engine, template=source).total == 0


@pytest.mark.stress
def test_a_million_tokens_in_twenty_thousand_messages_are_within_the_limits(smol):
    turns = [
        turn(("assistant", "user")[index % 2], f"Turn {index}:" + " some more words here" * 11)
        for index in range(20_000)
    ]

    counted = count(smol, chat(*turns), template=AGENT_TEMPLATE)

    assert counted.exact
    assert counted.total > 1_000_000
    assert min(counted.messages) > 44
