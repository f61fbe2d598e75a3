"""Calls against tool rules, and against schemas that come from any caller."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cabida.contracts import Contract
from cabida.contracts.calls import NO_RULES, judge_calls
from cabida.core.conversation import Opaque, ToolCall, ToolChoice
from cabida.core.offer import Offer, OfferedTool
from cabida.toolcalls.repair import write_repair_prompt
from cabida.wire.codecs import parse_request
from cabida.wire.responses.tools import offered_tools
from cabida.wire.tools import built_in_call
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
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"divisibleBy": 0.1}, 0.3, 0.35),
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"allOf": [{"$ref": "#/properties/b"}], "nullable": True}, None, "b"),
        ({"maximum": 5, "exclusiveMaximum": False, "exclusiveMinimum": 0}, 5, 0),
        ({"items": [{"type": "integer"}], "additionalItems": False}, [1], [1, 2]),
        ({"prefixItems": [{"type": "integer"}], "items": False}, [1], [1, 2]),
        ({"dependencies": {"x": ["y"]}}, {"x": 1, "y": 1}, {"x": 1}),
        ({"properties": {"x": {"required": True, "type": "any"}}}, {"x": 1}, {}),
        ({"required": True, "maximum": 100}, 100, 5000),
        ({"type": "ARRAY", "maxItems": "1", "items": {"type": "STRING"}}, ["a"], ["a", "b"]),
        ({"type": "INTEGER", "format": "enum", "enum": ["101"]}, 101, 102),
        ({"type": "float", "enum": None}, 1.5, "a"),
        ({"$defs": {"n": {"$anchor": "n", "type": "integer"}}, "$ref": "#n"}, 1, "a"),
        ({"pattern": r"^\d+$"}, "42", "42\n"),
        ({"pattern": r"^\d+$"}, "42", "٤٢"),
        ({"pattern": r"^[\w-.$]+$"}, "a-b.$", "é"),
        ({"pattern": r"^[^\W\d]\D$"}, "a٤", "é٤"),
        ({"pattern": r"^\s\S$"}, "\ufeff\x1c", "\x1ca"),
        ({"pattern": r"\bcaf\b"}, "café", "cafe"),
        ({"pattern": r"^a.b[^]$"}, "a-b\n", "a\rb\n"),
        ({"pattern": r"^(?<q>a)\k<q>\u{1F600}\ud83d\ude00\cJ{x}"}, "aa😀😀\n{x}", "aa"),
        ({"patternProperties": {r"^\d$": False}}, {"٤": 1}, {"4": 1}),
    ],
)
def test_schemas_as_agents_write_them(schema, right, wrong):
    whole = {"properties": {"a": schema, "b": {"type": "integer"}}}

    assert (judged(whole, {"a": right}).errors, judged(whole, {"a": right}).warnings) == ((), ())
    assert judged(whole, {"a": wrong}).status == "invalid"


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "text"},
        {"required": "abc"},
        {"maxLength": "few"},
        {"properties": {"b": 1}, "multipleOf": 0},
        {"not": {"pattern": "("}},
        {"oneOf": [{"type": "string"}, {"type": "file"}]},
        {"if": {"minLength": []}, "then": False},
        "string",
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
    ],
)
def test_a_flaw_leaves_its_part_unchecked_and_the_rest_in_force(schema):
    whole = {"properties": {"a": schema, "n": {"maximum": 100}}}

    outcome = judged(whole, {"a": "x", "n": 100})

    assert (outcome.status, broken(outcome.warnings)) == ("unchecked", [("f", "unchecked")])
    assert outcome.usable
    assert broken(judged(whole, {"a": "x", "n": 101}).errors) == [("f.n", "maximum")]


@pytest.mark.stress
def test_a_large_schema_is_checked_to_its_last_property():
    properties = {f"p{n}": {"pattern": f"^{n}$", "$ref": "#/$defs/text"} for n in range(8000)}
    schema = {"properties": properties, "$defs": {"text": {"type": "string"}}}

    assert judged(schema, {"p7999": "7999"}).status == "valid"
    assert broken(judged(schema, {"p7999": "1"}).errors) == [("f.p7999", "pattern")]


def test_format_is_a_rule_only_in_the_drafts_where_it_was_one():
    schema = {"properties": {"day": {"format": "date"}}}
    draft_7 = schema | {"$schema": "http://json-schema.org/draft-07/schema#"}

    assert judged(schema, {"day": "tomorrow"}).status == "valid"
    assert judged(draft_7, {"day": "tomorrow"}).status == "invalid"


def test_a_contracts_own_schema_has_decimal_steps_and_the_same_patterns():
    properties = {"price": {"multipleOf": 0.01}, "code": {"pattern": r"^\d+$"}}
    contract = Contract.from_structure({"properties": properties})

    assert contract.check({"price": 19.99, "code": "42"}, TODAY).status == "valid"
    assert len(contract.check({"price": 19.995, "code": "42\n"}, TODAY).errors) == 2


@pytest.mark.parametrize(
    ("name", "arguments", "cut_off", "breaks_rules"),
    [
        ("count", '{"path": "etc/a"}', False, True),
        ("count", '{"path": "src/a", "path": "etc/a"}', False, True),
        ("count", '{"path": "src/a"}', True, True),
        ("functions.Count", '{"path": "etc/a"}', False, True),
        ("count", '{"path": "src/a", "depth": 4, "n": "x"}', False, False),
        ("other", "{", False, False),
        ("unknown", "{}", False, False),
    ],
)
def test_a_broken_rule_is_told_from_a_broken_schema(name, arguments, cut_off, breaks_rules):
    schema = {"properties": {"n": {"type": "integer"}}}
    offer = Offer({tool: OfferedTool(tool, schema) for tool in ("count", "other")})

    outcome = judge_calls(RULES, offer, [ToolCall("1", name, arguments)], TODAY, cut_off=cut_off)

    assert (outcome.usable, outcome.breaks_rules) == (False, breaks_rules)


@pytest.mark.stress
def test_a_schema_that_runs_away_lets_no_later_call_past_the_rules():
    slow = OfferedTool("slow", {"properties": {"a": {"pattern": "^(a|aa)+$"}}})
    offer = Offer({"slow": slow, "count": OfferedTool("count")})
    calls = [
        ToolCall("1", "slow", json.dumps({"a": "a" * 80 + "!"})),
        ToolCall("2", "count", '{"path": "etc/a"}'),
    ]

    assert judge_calls(RULES, offer, calls, TODAY, cut_off=False).breaks_rules


@pytest.mark.parametrize(
    ("tool", "item", "path"),
    [
        ("shell", {"type": "shell_call", "action": {"commands": ["rm a"]}}, "shell.commands[0]"),
        (
            "apply_patch",
            {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "etc/a"}},
            "apply_patch.path",
        ),
        ("computer_use_preview", {"type": "computer_call", "action": {"x": 9}}, "computer.x"),
    ],
)
def test_rules_bind_a_built_in_call(tool, item, path):
    contract = Contract.parse("""
contract_format: 2
tool_rules:
  shell: {commands: {type: array, items: {forbidden_pattern: '^rm '}}}
  apply_patch: {path: {pattern: '^src/'}}
  computer: {x: {type: integer, maximum: 5}}
""")
    offer = offered_tools(parse_request("responses", {"input": "Go", "tools": [{"type": tool}]}))
    calls = [built_in_call(Opaque(item["type"], json.dumps(item)))]

    outcome = judge_calls(contract, offer, calls, TODAY, cut_off=False)

    assert ([error.path for error in outcome.errors], outcome.breaks_rules) == ([path], True)
    assert judge_calls(NO_RULES, offer, calls, TODAY, cut_off=False).status == "unchecked"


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

    calls = [ToolCall("1", "f", json.dumps(arguments))]
    prompt = write_repair_prompt(calls, judged(schema, arguments), [], ToolChoice())

    assert "is not of type 'integer'. Or: a.b: Required" in prompt
    assert 'f with {"a": {}}, and the argument file (too long to repeat here)' in prompt
    assert "xxx" not in prompt


def test_tools_that_are_loaded_or_stored_elsewhere_count_as_offered():
    loaded = {"type": "tool_search_output", "tools": [{"type": "function", "name": "late"}]}

    assert list(offered_tools(parse_request("responses", {"input": [loaded]})).tools) == ["late"]
    stored = offered_tools(parse_request("responses", {"input": "Hi", "prompt": {"id": "p"}}))
    calls = [ToolCall("1", "any", "{}")]
    assert judge_calls(NO_RULES, stored, calls, TODAY, cut_off=False).status == "unchecked"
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
    assert judged(schema, {"a": {"a": [1]}}).status in ("valid", "unchecked", "invalid")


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
