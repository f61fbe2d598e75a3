"""A tool's schema as a signature, and as a grammar."""

import json

import pytest
from jsonschema import Draft202012Validator

from cabida.core.conversation import Tool
from cabida.toolcalls.constraint import build_constraint, read_constrained
from cabida.toolcalls.flattening import flatten_schema
from cabida.toolcalls.signatures import write_signature

ORDER = {
    "type": "object",
    "properties": {
        "lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}, "minItems": 1},
        "speed": {"enum": ["slow", "fast"], "default": "slow", "description": "How.\nOr when."},
        "note": {"anyOf": [{"type": "string", "pattern": "^(?=a)"}, {"type": "null"}]},
        "labels": {"type": "object", "additionalProperties": {"type": "string"}},
    },
    "required": ["lines"],
    "$defs": {
        "Line": {
            "type": "object",
            "properties": {
                "count": {"type": "integer", "maximum": 100, "description": "How many."},
                "parts": {"type": "array", "items": {"$ref": "#/$defs/Line"}},
            },
            "required": ["count"],
        }
    },
}
TOOLS = [Tool("order", "Orders.", ORDER), Tool("wait")]


def test_a_signature_has_a_line_for_each_parameter_at_any_depth():
    assert write_signature(TOOLS[0]).splitlines() == [
        "order(lines, speed, note, labels): Orders.",
        "  - lines (array of object, required, minItems 1)",
        "    - count (integer, required, maximum 100): How many.",
        "    - parts (array of object, optional)",
        '  - speed ("slow" | "fast", optional, default "slow"): How.',
        "    Or when.",
        '  - note (string | null, optional, pattern "^(?=a)")',
        "  - labels (object of string, optional)",
    ]
    assert write_signature(TOOLS[1]) == "wait()"


def test_alternative_objects_are_each_shown():
    forms = [{"properties": {name: {"type": "string"}}, "required": [name]} for name in "ab"]

    assert write_signature(Tool("find", None, {"oneOf": forms})).splitlines() == [
        "find(a, b)",
        *("  either:", "  - a (string, required)", "  or:", "  - b (string, required)"),
    ]


@pytest.mark.parametrize(
    "member",
    [
        {"$ref": "#/properties/a"},
        {"$ref": "#/nowhere"},
        {"type": "dict", "properties": 5, "required": True},
        {"type": "array", "items": [{"type": "string"}, {"type": "integer"}]},
        {"type": ["string", None], "enum": "x", "description": ["no", "text"]},
        {"type": "object", "additionalProperties": "yes", "patternProperties": 1},
        True,
        False,
        "string",
    ],
)
def test_an_odd_schema_still_names_its_parameter_and_gives_a_sound_grammar(member):
    tool = Tool("f", None, {"type": "object", "properties": {"alpha": member, "a": member}})

    assert "alpha" in write_signature(tool)
    Draft202012Validator.check_schema(build_constraint([tool], {"f"}, 1, allows_words=True).schema)


def test_a_schema_that_doubles_at_each_level_is_shown_as_it_is():
    def level(number):
        return {"properties": {name: {"$ref": f"#/$defs/{number + 1}"} for name in "abcdef"}}

    schema = level(-1) | {"$defs": {str(number): level(number) for number in range(9)}}

    assert flatten_schema(schema) is None
    assert json.dumps(schema) in write_signature(Tool("f", None, schema))


def allows(answer, max_calls=1, allows_words=True):
    schema = build_constraint(TOOLS, {"order"}, max_calls, allows_words=allows_words).schema
    return Draft202012Validator(schema).is_valid(answer)


def order(count):
    return {"name": "order", "arguments": {"lines": [{"count": count}]}}


def test_the_grammar_holds_types_and_leaves_limits_to_the_check():
    assert allows({"tool_calls": [order(5000)]})
    assert not allows({"tool_calls": [order("5")]})


def test_the_grammar_allows_words_and_other_tools_but_no_more_calls():
    assert allows({"answer": "I cannot."})
    assert not allows({"answer": "I cannot."}, allows_words=False)
    assert allows({"tool_calls": [{"name": "wait", "arguments": {}}]})
    assert not allows({"tool_calls": [{"name": "other", "arguments": {}}]})
    assert allows({"tool_calls": [order(1), order(2)]}, max_calls=2)
    assert not allows({"tool_calls": [order(1), order(2)]})


@pytest.mark.parametrize("text", ["Words.", "[]", '{"answer": 5}', '{"tool_calls": [{"name": 1}]}'])
def test_other_text_is_not_read_as_the_grammar(text):
    assert read_constrained(text) is None
