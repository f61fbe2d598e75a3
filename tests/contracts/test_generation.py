import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import ValidationError, validate
from pydantic import BaseModel, Field

from cabida.config.contract_files import load_contract
from cabida.contracts import Contract
from cabida.contracts.generation import instructions, judge, output_format, repair_prompt
from cabida.core.conversation import Reasoning, Text, ToolCall
from cabida.core.reply import Reply, Usage
from tests.support.contracts import SHORT_FORM, TODAY, broken, listing

TITLED = Contract.parse("title: {max_chars: 30}")
ETSY = load_contract("etsy")
BLOCK = "Rag paper \\1 [[OTHER]]  \n"
BLOCKED = Contract.parse(
    f"title:\nbody: {{max_chars: 30}}\nblocks:\n  B: {{field: body, text: {json.dumps(BLOCK)}}}"
)


def judged(contract, answer, stop_reason="stop"):
    text = answer if isinstance(answer, str) else json.dumps(answer)
    return judge(contract, Reply(parts=(Text(text),), stop_reason=stop_reason), TODAY)


@pytest.mark.parametrize(
    "wrapping",
    [
        "%s",
        "```json\n%s\n```",
        'Use {braces} and {"this": 1}:\n%s\nAnything else? {"no": 1}',
        '<think>Try {"title": "draft"} or {"title": </think>\n%s',
        'Maybe {"title": "draft", "more": 1}</think>%s',
        '{"title": "draft"} No, better: %s',
        '```json\n%s\n```\nI followed the format {"title": "string"}.',
        "[%s]",
        "The set {x: 1} is irrelevant. %s, as asked.",
        '%s<thinking>{"title": "afterthought"}</thinking>',
    ],
)
def test_json_is_read_wherever_it_is(wrapping):
    outcome = judged(TITLED, wrapping % '{"title": "a } </think> ``` <think>"}')

    assert (outcome.status, outcome.output) == ("valid", {"title": "a } </think> ``` <think>"})


@pytest.mark.parametrize(
    "text",
    [
        "Here is a title",
        "{'title': 'a'}",
        '{"title": "a",}',
        '{"title": NaN}',
        '{"title": "\\ud83d"}',
        '{"title" "a", "size": {"width": 1}}',
        '{"title":' * 5000,
        '{"title":' + "[" * 200 + "]" * 200 + "}",
        '[{"title": "a"}, {"title": "b"}, {"title": "c"}]',
        '{title: "root", children: [{"title": "leaf"}]}',
        '{"title" "root", "child": {"title": "leaf"}, "size": 1}',
    ],
    ids=range(11),
)
def test_unreadable_json_is_an_error_to_repair_and_is_never_mended(text):
    outcome = judged(TITLED, text)

    assert (broken(outcome.errors), outcome.cause, outcome.output) == ([("$", "json")], None, None)


@given(st.lists(st.sampled_from(['{"', "}", '"', ":", "title", "stop_reason", "<think>", "\\"])))
def test_no_jumble_passes_or_raises(pieces):
    assert judged(ETSY, "".join(pieces)).status in ("invalid", "stopped")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(parts=(Text('{"title": "a'),), stop_reason="length"), "cut_off"),
        (Reply(parts=(Text('{"title": "a"}'),), stop_reason="length"), "cut_off"),
        (Reply(stop_reason="length", usage=Usage(reasoning_tokens=63)), "reasoning_exhausted"),
        (Reply(parts=(Reasoning("Hm"),), stop_reason="length"), "reasoning_exhausted"),
        (Reply(parts=(Text('<think>{"title":"a"}'),), stop_reason="length"), "reasoning_exhausted"),
        (Reply(parts=(Text(" \n"),), stop_reason="stop"), "empty"),
        (Reply(parts=(ToolCall("1", "f", "{}"),), stop_reason="tool_calls"), "empty"),
        (Reply(parts=(Text("I cannot."),), stop_reason="refusal"), "refused"),
    ],
)
def test_no_whole_answer_is_its_own_cause(reply, cause):
    outcome = judge(TITLED, reply, TODAY)

    assert (outcome.status, outcome.cause) == ("invalid", cause)
    assert outcome.message == outcome.errors[0].message


@pytest.mark.parametrize(
    ("answer", "finish"),
    [
        ({"stop_reason": "A brand"} | listing(), "stop"),
        (listing(title="$") | {"stop_reason": " A brand "}, "stop"),
        ('{"stop_reason": "A brand", "title": "Mouse in', "length"),
        ('{"stop_reason": "A brand', "length"),
        ('{"stop_reason": "A brand"} ' + json.dumps({"stop_reason": None} | listing()), "stop"),
    ],
)
def test_a_stop_comes_before_everything_and_returns_no_text(answer, finish):
    outcome = judged(ETSY, answer, finish)

    assert (outcome.status, outcome.stop_reason) == ("stopped", "A brand")
    assert (outcome.output, outcome.errors, outcome.warnings) == (None, (), ())


@pytest.mark.parametrize("go_on", [None, "", "  ", "null", "None.", "N/A", "<none>", "-"])
def test_a_null_or_blank_stop_reason_goes_on(go_on):
    thought = '<think>{"stop_reason": "perhaps"}</think>'
    outcome = judged(ETSY, thought + json.dumps({"stop_reason": go_on} | listing()))

    assert outcome.status == "valid"
    assert "stop_reason" not in outcome.output


@pytest.mark.parametrize("reason", ["None of this is original", "No: it is Mickey", "🐭", "商标"])
def test_any_other_words_are_a_stop(reason):
    assert judged(ETSY, {"stop_reason": reason} | listing()).stop_reason == reason


def test_a_raw_line_break_or_tab_in_a_string_is_read_as_one():
    outcome = judged(TITLED, '{"title": "a\r\n\tb"}')

    assert (outcome.status, outcome.output) == ("valid", {"title": "a\r\n\tb"})
    assert judged(ETSY, '{"stop_reason": "A\nbrand \\u00e9', "length").stop_reason == "A\nbrand é"


def test_a_model_must_give_a_stop_reason_but_a_check_only_honours_one():
    assert broken(judged(ETSY, listing()).errors) == [("stop_reason", "required")]
    assert ETSY.check(listing(), TODAY).status == "valid"
    assert ETSY.check(listing(stop_reason="A brand"), TODAY).status == "stopped"


def test_a_block_goes_in_byte_for_byte_and_the_result_can_be_checked_again():
    outcome = judged(BLOCKED, {"title": "a", "body": "Fox: [[B]]"})

    assert (outcome.status, outcome.output["body"]) == ("valid", "Fox: " + BLOCK)
    assert BLOCKED.check(outcome.output, TODAY) == outcome
    assert "at most 5 characters" in instructions(BLOCKED)
    assert "Rag paper" not in instructions(BLOCKED)


@pytest.mark.parametrize(
    ("title", "body", "errors"),
    [
        ("a", "Foxes [[B]]", [("body", "max_chars")]),
        ("a", "Fox", [("body", "missing_marker")]),
        ("a", "[[B]][[B]]", [("body", "repeated_marker"), ("body", "max_chars")]),
        ("a", "[[B]][[C]]", [("body", "unknown_marker")]),
        ("[[B]]", "[[B]]", [("title", "unknown_marker")]),
    ],
)
def test_markers_and_limits_after_substitution(title, body, errors):
    assert broken(judged(BLOCKED, {"title": title, "body": body}).errors) == errors


def test_a_field_nobody_asked_for_is_a_warning():
    assert broken(judged(TITLED, {"title": "a", "b": 1}).warnings) == [("b", "unknown_field")]


def test_the_prompt_follows_the_contract():
    edited = Contract.parse(SHORT_FORM.replace("140", "77"))

    assert "at most 77 characters" in instructions(edited)
    assert "140" not in instructions(edited)
    assert "living artist" in instructions(ETSY)


def test_the_repair_prompt_has_the_errors_only_and_two_failures_point_to_the_rules():
    outcome = judged(ETSY, {"stop_reason": None} | listing(title="Stunning."))

    assert f"- title: {outcome.errors[0].message}" in repair_prompt(outcome)
    assert outcome.warnings
    assert not any(warning.message in repair_prompt(outcome) for warning in outcome.warnings)
    assert ETSY.path in replace(outcome, attempts=2).message
    assert ETSY.path not in replace(outcome, attempts=1).message


def test_the_grammar_has_counts_but_no_lengths_and_lets_a_model_stop():
    form = output_format(ETSY)

    assert form.strict
    assert list(form.schema["properties"]) == ["stop_reason", *listing()]
    validate({"stop_reason": "A brand"} | dict.fromkeys(listing()), form.schema)
    validate({"stop_reason": None} | listing(title="$" * 999, tags=["x" * 99] * 13), form.schema)
    with pytest.raises(ValidationError):
        validate({"stop_reason": None} | listing(tags=["x"] * 12), form.schema)


@pytest.mark.parametrize(
    ("rules", "counts"),
    [
        ("{min_items: 1, max_items: [{limit: 5}, {limit: 3, severity: warning}]}", (1, 5)),
        ("{min_items: 2, max_items: 2000}", (2, None)),
    ],
)
def test_only_errors_and_modest_counts_are_in_the_grammar(rules, counts):
    plain = Contract.parse(f"a: {rules}")

    for contract in (plain, plain.with_structure({"properties": {"a": {"type": "array"}}})):
        listed = output_format(contract).schema["properties"]["a"]
        assert (listed.get("minItems"), listed.get("maxItems")) == counts


class Size(BaseModel):
    pattern: str = Field(max_length=3, pattern="^A")


class Print(BaseModel):
    sizes: list[Size] = Field(max_length=1)


class Optional(Print):
    note: str = ""


def test_a_models_lengths_stay_out_of_the_grammar_but_are_checked():
    contract = Contract.from_structure(Print)
    answer = {"sizes": [{"pattern": "long"}]}

    validate(answer, output_format(contract).schema)
    assert judged(contract, answer).status == "invalid"
    assert output_format(contract).strict
    assert not output_format(Contract.from_structure(Optional)).strict
