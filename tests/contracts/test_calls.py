"""Calls against tool rules, and against schemas that come from any caller."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cabida.contracts import Contract
from cabida.contracts.calls import NO_RULES, judge_calls, repair_prompt
from cabida.core.conversation import ToolCall
from cabida.core.offer import Offer, OfferedTool
from cabida.wire.codecs import parse_request
from cabida.wire.responses.tools import offered_tools
from tests.support.contracts import TODAY, broken


def judged(schema, arguments, contract=NO_RULES, name="f"):
    call = ToolCall("1", name, json.dumps(arguments))
    return judge_calls(
        contract, Offer({name: OfferedTool(name, schema)}), [call], TODAY, cut_off=False
    )


RULES = Contract.parse("""
contract_format: 2
tool_rules:
  count:
    path: {pattern: '^src/', forbidden_pattern: '\\.\\.'}
    until: {type: date, earliest: today, required: false}
    depth: {required: false, maximum: {limit: 3, severity: warning}}
""")


@pytest.mark.parametrize(
    ("arguments", "errors", "warnings"),
    [
        ({"path": "src/a", "other": 1}, [], []),
        ({"path": "src/../a"}, [("count.path", "forbidden_pattern")], []),
        ({"path": ["src/a"]}, [("count.path", "type")], []),
        ({}, [("count.path", "required")], []),
        ({"path": "src/a", "until": "2026-07-11"}, [("count.until", "earliest")], []),
        ({"path": "src/a", "depth": 4}, [], [("count.depth", "maximum")]),
    ],
)
def test_arguments_take_any_rule(arguments, errors, warnings):
    outcome = judged({"required": ["path"]}, arguments, RULES, "count")

    assert (broken(outcome.errors), broken(outcome.warnings)) == (errors, warnings)


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        ({"items": [{"type": "integer"}]}, [1], ["a"]),
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"pattern": r"^(?<first>\p{Lu})(?!x)"}, "Éa", "Éx"),
        ({"$ref": "#/properties/b"}, 1, "a"),
        ({"uniqueItems": True}, [{"a": 1}, {"a": True}], [{"a": 1}, {"a": 1.0}]),
        ({"format": "regex", "type": "string"}, "(?<name>a)", 1),
    ],
)
def test_schemas_as_agents_write_them(schema, right, wrong):
    whole = {"properties": {"a": schema, "b": {"type": "integer"}}}

    assert (judged(whole, {"a": right}).errors, judged(whole, {"a": right}).warnings) == ((), ())
    assert judged(whole, {"a": wrong}).status == "invalid"


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "STRING"},
        {"required": "abc"},
        {"$schema": 5},
        {"$ref": "#/properties/a"},
        {"$ref": "#/nowhere"},
        {"$ref": "#/properties/a/const", "const": "x"},
        {"$ref": "#/properties/a/x", "x": {"minLength": "one"}},
        {"$ref": "https://json-schema.org/draft/2020-12/schema"},
        {"pattern": "("},
        {"pattern": "(x{9999}){9999}"},
        {"pattern": "(?x)(x{9 999}){9 999}"},
        {"pattern": "(?:" * 40 + "x" + ")+" * 40},
        {"patternProperties": {"(": {}}, "additionalProperties": False},
        {"enum": list(range(50_000))},
        {"allOf": [{}] * 3000},
    ],
)
def test_a_schema_that_cannot_be_used_is_a_warning(schema):
    outcome = judged({"properties": {"a": schema}}, {"a": "x"})

    assert (outcome.status, broken(outcome.warnings)) == ("valid", [("f", "unchecked")])


def test_a_reference_is_never_fetched_and_the_rest_is_still_checked(upstream, tmp_path):
    (tmp_path / "s.json").write_text("false")
    for keyword in ("$ref", "$dynamicRef"):
        for address in (f"{upstream.url}/s.json", (tmp_path / "s.json").as_uri(), "s.json"):
            schema = {"$id": f"{upstream.url}/", "properties": {"a": {keyword: address}}}
            outcome = judged(schema | {"required": ["b"]}, {"a": 1})

            assert broken(outcome.errors) == [("f.b", "required")]
    assert upstream.other_calls == []


DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}


@pytest.mark.slow
@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/$defs/d0", "$defs": DOUBLING | {"d60": {}}},
        {"patternProperties": {"^(a|aa)+$": {}}},
        {
            "additionalProperties": {
                "$schema": "http://json-schema.org/draft-07/schema#",
                "pattern": "^(a|aa)+$",
            }
        },
    ],
)
def test_a_schema_that_runs_away_fails_the_call(schema):
    text = "a" * 80 + "!"

    assert broken(judged(schema, {text: text}).errors) == [("f", "timeout")]


def test_a_repair_says_what_each_alternative_lacks_and_does_not_repeat_a_whole_file():
    schema = {"properties": {"a": {"anyOf": [{"type": "integer"}, {"required": ["b"]}]}}}
    arguments = {"a": {}, "file": "x" * 100_000}

    prompt = repair_prompt([ToolCall("1", "f", json.dumps(arguments))], judged(schema, arguments))

    assert "is not of type 'integer'. Or: a.b: Required" in prompt
    assert len(prompt) < 5000


def test_tools_that_are_loaded_or_stored_elsewhere_count_as_offered():
    loaded = {"type": "tool_search_output", "tools": [{"type": "function", "name": "late"}]}

    assert list(offered_tools(parse_request("responses", {"input": [loaded]})).tools) == ["late"]
    stored = offered_tools(parse_request("responses", {"input": "Hi", "prompt": {"id": "p"}}))
    calls = [ToolCall("1", "any", "{}")]
    assert judge_calls(NO_RULES, stored, calls, TODAY, cut_off=False).status == "valid"
    assert judge_calls(NO_RULES, Offer({}), calls, TODAY, cut_off=False).status == "invalid"


KEYWORDS = st.sampled_from(
    [
        "$ref",
        "$id",
        "$schema",
        "$defs",
        "$dynamicRef",
        "$anchor",
        "type",
        "properties",
        "patternProperties",
        "pattern",
        "items",
        "required",
        "enum",
        "anyOf",
        "not",
        "additionalProperties",
        "unevaluatedProperties",
        "multipleOf",
        "a",
    ]
)
LEAVES = st.sampled_from(
    [None, True, 0, "#", "#/a", "#a", "#/%", "object", "(", "//[", "a", [], {}]
)
JUMBLES = st.recursive(
    LEAVES, lambda x: st.lists(x, max_size=2) | st.dictionaries(KEYWORDS, x), max_leaves=6
)


@pytest.mark.slow
@settings(max_examples=300)
@given(st.dictionaries(KEYWORDS, JUMBLES, max_size=3))
def test_no_schema_makes_the_check_raise(schema):
    assert judged(schema, {"a": {"a": [1]}}).status in ("valid", "invalid")


@pytest.mark.parametrize(
    ("rules", "warned"),
    [
        ("refnd: {amount: {maximum: 1}}", True),
        ("refund: {amt: {maximum: 1, required: false}}", True),
        ("write_file: {path: {max_chars: 1}}", False),
    ],
)
def test_a_rule_that_guards_nothing_by_a_slip_is_a_warning(rules, warned):
    contract = Contract.parse(f"contract_format: 2\ntool_rules: {{{rules}}}")

    outcome = judged({"properties": {"amount": {}}}, {"amount": 250}, contract, "refund")

    assert [each.rule for each in outcome.warnings] == ["unused_rule"] * warned
