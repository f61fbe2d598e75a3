import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from cabida.core.conversation import ToolCall
from cabida.core.offer import Offer, OfferedTool
from cabida.toolcalls.mending import mend_arguments, mend_call, resolve_name

INTEGER = {"type": "integer"}
NUMBER = {"type": "number"}
STRING = {"type": "string"}
BOOLEAN = {"type": "boolean"}
INTEGERS = {"type": "array", "items": INTEGER}
POINT = {"type": "object", "properties": {"x": INTEGER, "on": BOOLEAN}, "required": ["x"]}


def holding(schema):
    return {"type": "object", "properties": {"v": schema}, "$defs": {"point": POINT}}


def offer_of(*names, schema=None):
    return Offer({name: OfferedTool(name, schema) for name in names})


def mend_text(arguments, schema):
    return mend_call(ToolCall("c", "f", arguments), offer_of("f", schema=schema)).arguments


def tagged(kind, schema):
    return {"properties": {"kind": {"const": kind}, "n": schema}, "required": ["kind"]}


@pytest.mark.parametrize(
    ("schema", "written", "meant"),
    [
        (INTEGER, "100", 100),
        (INTEGER, " -4\n", -4),
        (INTEGER, "40.0", 40),
        (INTEGER, "12345678901234567890123", 12345678901234567890123),
        (NUMBER, "2.5", 2.5),
        (NUMBER, "2", 2),
        (BOOLEAN, "False", False),
        (STRING, 100, "100"),
        ({"type": "INTEGER"}, "1", 1),
        ({"type": ["integer", "null"]}, "null", None),
        (INTEGER | {"nullable": True}, "7", 7),
        ({"anyOf": [INTEGER, {"type": "null"}]}, "7", 7),
        ({"allOf": [{"$ref": "#/$defs/point"}]}, {"x": "1", "on": None}, {"x": 1}),
        ({"enum": ["low", "high"]}, "HIGH", "high"),
        ({"enum": [1, 2]}, "2", 2),
        ({"enum": ["true", "auto"]}, True, "true"),
        (INTEGERS, '[1, "2"]', [1, 2]),
        (INTEGERS, json.dumps("[1]"), [1]),
        (
            POINT,
            "{'x': 1, 'on': True, 's': 'it\\'s \"None\"',}",
            {"x": 1, "on": True, "s": 'it\'s "None"'},
        ),
        (POINT, {"X": 1}, {"x": 1}),
        (POINT, {"x": "many", "on": "true"}, {"x": "many", "on": True}),
        ({"items": [INTEGER, STRING]}, ["1", "2"], [1, "2"]),
        ({"prefixItems": [STRING], "items": INTEGER}, ["1", "2"], ["1", 2]),
        ({"additionalProperties": INTEGER}, {"a": "1"}, {"a": 1}),
        (
            {"oneOf": [tagged("a", STRING), tagged("b", INTEGER)]},
            {"kind": "b", "n": "1"},
            {"kind": "b", "n": 1},
        ),
    ],
)
def test_a_value_with_one_plain_meaning_is_mended(schema, written, meant):
    mended = mend_arguments({"v": written}, holding(schema))

    assert json.dumps(mended) == json.dumps({"v": meant})


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        *((INTEGER, text) for text in ("007", "1.5", "1,000", "1_000", "٤٢", "0x10", "", "4 px")),
        *((NUMBER, text) for text in ("NaN", "Infinity", "1e999", "0.12345678901234567890123")),
        *((BOOLEAN, value) for value in ("yes", "1", 0)),
        *((STRING, value) for value in ("100", "null", '{"a": 1}', False, 3.1, {"a": 1})),
        *((INTEGERS, text) for text in ("1, 2", "1", "[1, 2", "[NaN]")),
        (POINT, "{'x': 1, 's': 'cut"),
        (POINT, '{"x": 1, "x": 2}'),
        (POINT, {"x": None}),
        (INTEGER, True),
        (INTEGER | {"nullable": True}, None),
        ({}, None),
        ({"anyOf": [INTEGER, STRING]}, "100"),
        ({"enum": ["a", "A "]}, "b"),
        ({"enum": ["ab", "AB"]}, "Ab"),
        ({"anyOf": [{"enum": ["TRUE"]}, BOOLEAN]}, "true"),
        ({"patternProperties": {"^s": STRING}, "additionalProperties": INTEGER}, {"s": "1"}),
        ({"$ref": "#/properties/v"}, "1"),
        ({"$ref": "#/nowhere"}, "1"),
    ],
)
def test_a_value_that_is_valid_or_unclear_is_left_alone(schema, written):
    arguments = {"v": written}

    assert mend_arguments(arguments, holding(schema)) is arguments


@pytest.mark.parametrize(
    "written", [json.dumps('{"x": 1}'), "{'x': 1}", '{"x": 1,}', '{"arguments": {"x": "1"}}']
)
def test_arguments_are_taken_out_of_their_wrapping(written):
    assert mend_text(written, POINT) == '{"x":1}'


def test_numbers_keep_their_digits():
    schema = {"properties": {"n": INTEGER, "version": STRING}}
    written = '{"n": "1", "version": 3.10, "pi": 3.14159265358979323846, "far": 1e400}'

    assert mend_text(written, schema) == (
        '{"n":1,"version":"3.10","pi":3.14159265358979323846,"far":1e400}'
    )


@pytest.mark.parametrize("written", ['{ "x":  1.0 }', "", '{"x": "1", "s": "cut', "[" * 5000])
def test_a_call_that_needs_or_allows_no_mending_is_the_same_object(written):
    call = ToolCall("c", "f", written)

    assert mend_call(call, offer_of("f", schema=POINT)) is call


def test_only_the_name_of_a_free_form_call_is_mended():
    offer = Offer({"patch": OfferedTool("patch", holding(INTEGER), free_form=True)})

    assert mend_call(ToolCall("c", "Patch", "{'v': '1'}"), offer) == (
        ToolCall("c", "patch", "{'v': '1'}")
    )


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *((name, "read_file") for name in ("Read_File", "readFile", "functions.read_file:0")),
        *((name, "bash") for name in ("bash<|channel|>analysis", "functions.Bashcommentary")),
        *((name, name) for name in ("Set", "set")),
        ("functions.Set", "Set"),
        *((name, None) for name in ("SET", "read", "read_files", "github.bash", "bash_analysis")),
    ],
)
def test_a_name_is_resolved_only_where_it_plainly_means_one_tool(written, meant):
    assert resolve_name(written, offer_of("read_file", "bash", "Set", "set")) == meant


def test_a_name_that_may_be_a_hidden_tool_is_left_alone():
    assert resolve_name("Bash", Offer(offer_of("bash").tools, complete=False)) is None


@pytest.mark.stress
def test_alternatives_that_multiply_are_given_up_on():
    branch = {"properties": {"v": {"$ref": "#"}}, "required": ["absent"]}
    arguments = {}
    for _ in range(40):
        arguments = {"v": arguments}

    assert mend_arguments(arguments, {"anyOf": [branch, dict(branch)]}) is arguments


KEYS = st.sampled_from(["a", "A", "input"])
VALUES = st.recursive(
    st.sampled_from([None, True, 1, 1.0, 2.5, "1", "true", "null", "[1]", "a", "A"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)
SCHEMAS = st.recursive(
    st.sampled_from([INTEGER, NUMBER, STRING, BOOLEAN, {"type": "null"}, {"enum": ["a", 1]}, {}]),
    lambda inner: (
        st.dictionaries(st.sampled_from(["anyOf", "oneOf", "allOf"]), st.lists(inner, min_size=1))
        | st.dictionaries(st.sampled_from(["items", "additionalProperties", "not"]), inner)
        | st.fixed_dictionaries(
            {"properties": st.dictionaries(KEYS, inner), "required": st.lists(KEYS, unique=True)}
        )
    ),
    max_leaves=5,
)


@pytest.mark.stress
@settings(max_examples=150, deadline=None)
@given(SCHEMAS, VALUES)
def test_what_is_valid_is_never_touched(schema, value):
    arguments = {"v": value}

    mended = mend_arguments(arguments, holding(schema))

    assert mended is arguments or not Draft202012Validator(schema).is_valid(value)


def test_an_envelope_is_opened_where_every_field_is_optional():
    assert mend_text('{"arguments": {"v": "1"}}', holding(INTEGER)) == '{"v":1}'
    wrapped = '{"arguments": {"v": 1}}'
    for schema in ({"type": "object"}, {"properties": {"arguments": {}, "v": INTEGER}}):
        assert mend_text(wrapped, schema) == wrapped
    assert mend_text('{"input": {"w": 1}}', holding(INTEGER)) == '{"input": {"w": 1}}'


@pytest.mark.parametrize(
    "written", [r'{"v": "C:\Users\bob"}', r"{'v': '\d\bfoo'}", r'{"v": "C:\x64\release"}']
)
def test_backslashes_with_no_one_meaning_are_not_decoded(written):
    assert mend_text(written, holding(STRING)) == written
