from datetime import date

import numpy
import pytest
from pydantic import BaseModel, Field

from cabida.contracts import Contract, Finding
from cabida.contracts.generation import instructions
from cabida.contracts.overview import build_overview, read_gauges
from cabida.contracts.relations import RELATIONS
from cabida.contracts.rulebook import KINDS
from cabida.core.errors import ConfigError
from tests.support.contracts import SHORT_FORM, TAGS, TODAY, broken, errors_in, listing

FAMILY = "👨‍👩‍👧"
# Each sample measures exactly this much, and one more "x" makes it one longer.
MEASURES = {
    "chars": (f"e\u0301猫{FAMILY}", 7),
    "graphemes": (f"e\u0301猫{FAMILY}", 3),
    "bytes": (f"e\u0301猫{FAMILY}", 24),
    "utf16": (f"e\u0301猫{FAMILY}", 11),
    "width": ("e\u0301猫猫", 5),
    "words": ("red - fox ", 2),
}
SIDES = [
    ("count", "2", ["a", "b"], ["a"]),
    ("count", "2", ["a", "b"], ["a", "b", "c"]),
    ("min_items", "2", ["a", "b"], ["a"]),
    ("max_items", "2", ["a", "b"], ["a", "b", "c"]),
    ("max_joined_chars", '{limit: 4, separator: ", "}', ["a", "b"], ["a", "bc"]),
    ("max_joined_chars", '{limit: 2, separator: ""}', ["a", "b"], ["a", "bc"]),
    ("allow_duplicates", "false", ["cat", "cats"], ["cat", "CAT "]),
    ("allow_duplicates", "false", ["café", "cafe"], ["café", "cafe\u0301"]),
    ("allow_duplicates", "false", ["Straße", "Strase"], ["Straße", "STRASSE"]),
    ("minimum", "-1.5", -1.5, -1.51),
    ("maximum", "10", 10, 10.01),
    ("choices", "[matte, gloss]", "matte", "Matte"),
    ("choices", "[1, 2]", 2, 3),
    ("forbidden_chars", '["$", "°"]', "5 dollars", "5°"),
    ("forbidden_chars", '"é"', "cafe", "cafe\u0301"),
    ("allowed_categories", '[L, Zs, "™"]', "Füchse 猫™", "Fox®"),
    ("allowed_categories", "[L]", "café", "cafe\u0301"),
    ("once_only_chars", '["&", ":"]', "a & b: c", "a & b & c"),
    ("max_allcaps_words", "1", "I saw A4 USB PDFs", "USB ÉTÉ"),
    ("max_double_capital_words", "3", "TEST LISTING!!! app clone", "TEST LISTING!!! APP CLONE"),
    ("max_double_capital_words", "1", "PDFs Usb", "PDFs USB-c"),
    ("max_matches", "{limit: 2, pattern: '#\\w+'}", "#a #b", "#a #b #c"),
    ("max_joined_matches", "{limit: 1, pattern: '!'}", ["a!", "b"], ["a!", "b!"]),
    ("max_word_repeats", "{limit: 2, except: [the]}", "the the the fox Fox", "fox Fox, FOX"),
    ("pattern", "'^\\p{Lu}'", "Étude", "étude"),
    ("forbidden_pattern", "'\\d{3}'", "12", "123"),
    ("banned_phrases", "[art, must have]", "a cart must haven", "a Must\n have"),
    ("banned_phrases", "[最高]", "これは高い", "これは最高です"),
    ("allow_html", "false", "I <3 a <b and c> d, <me@shop.example>, R&D;", "a<br/>b"),
    ("allow_html", "false", "1 < 2 > 0", '<a href="x">'),
    ("allow_html", "false", "salt & pepper", "salt &amp; pepper"),
    ("allow_keyword_list", "false", "fox, snow, birch", "fox, snow, birch, wall art"),
    ("allow_keyword_list", "false", "Red, gold, teal, and blue waves on a pale sky", "#a #b #c #d"),
]
for unit, (sample, size) in MEASURES.items():
    joined = f"{{limit: {size + 1}, separator: ''}}"
    longer = " x" if unit == "words" else "x"
    SIDES += [
        (f"max_{unit}", size, sample, sample + "x"),
        (f"min_{unit}", size + 1, sample + "x", sample),
        (f"max_joined_{unit}", joined, [sample, "x"], [sample, "x", longer]),
        (f"min_joined_{unit}", joined, [sample, "x"], [sample]),
    ]


def test_every_kind_of_rule_has_a_case():
    assert {rule for rule, *_ in SIDES} == set(KINDS) - set(RELATIONS)


@pytest.mark.parametrize(("rule", "limit", "inside", "outside"), SIDES)
def test_a_rule_on_both_sides_of_its_limit(rule, limit, inside, outside):
    rules = f"value:\n  {rule}: {limit}"

    assert errors_in(rules, {"value": inside}) == ()
    assert [error.rule for error in errors_in(rules, {"value": outside})] == [rule]


def test_a_finding_quotes_the_text_with_its_measure_and_all_are_reported():
    tags = [*TAGS[:4], "twenty-one characters", *TAGS[5:12], TAGS[0].upper()]

    errors = errors_in(SHORT_FORM, {"title": "ONE TWO RED FOX.", "tags": tags})

    assert broken(errors) == [
        ("title", "forbidden_chars"),
        ("title", "max_allcaps_words"),
        ("tags[12]", "allow_duplicates"),
        ("tags[4]", "max_chars_per_tag"),
        ("alt_text", "required"),
    ]
    assert (errors[3].limit, errors[3].measure) == (20, 21)
    assert "'twenty-one characters' has 21 characters" in errors[3].message


def test_a_warning_never_blocks_and_a_field_may_have_two_limits():
    contract = Contract.parse("title: {max_chars: [{limit: 5}, {limit: 3, severity: warning}]}")

    warned = contract.check({"title": "four"}, TODAY)

    assert (warned.status, [warning.limit for warning in warned.warnings]) == ("valid", [3])
    assert contract.check({"title": "sixsix"}, TODAY).status == "invalid"


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [
        ("text", "a", 1),
        ("text", "😀", "\ud83d"),
        ("integer", 1, True),
        ("integer", 2.0, 2.5),
        ("number", 1.5, float("nan")),
        ("boolean", False, "yes"),
        ("list", [], "a, b"),
        ("object", {}, []),
    ],
)
def test_types(kind, right, wrong):
    assert errors_in(f"value: {{type: {kind}}}", {"value": right}) == ()
    assert broken(errors_in(f"value: {{type: {kind}}}", {"value": wrong})) == [("value", "type")]


def test_required_optional_and_nested_fields():
    rules = """
note: {required: false, min_chars: 3}
sizes:
  items:
    fields:
      label:
      width: {type: integer, maximum: 100}
"""
    sizes = [{"label": "A4", "width": 100}, {"label": " ", "width": 101}, None]

    assert errors_in(rules, {"note": None, "sizes": sizes[:1]}) == ()
    assert broken(errors_in(rules, {"note": "a", "sizes": sizes})) == [
        ("note", "min_chars"),
        ("sizes[1].label", "required"),
        ("sizes[1].width", "maximum"),
        ("sizes[2]", "required"),
    ]
    assert broken(errors_in(rules, ["a list"])) == [("$", "type")]


@pytest.mark.stress
@pytest.mark.parametrize(
    "rules",
    [
        "words: {pattern_per_word: '^(a|aa)+$'}",
        "schema: {properties: {words: {items: {pattern: '^(a|aa)+$'}}}}",
    ],
)
def test_a_runaway_pattern_is_a_finding(rules):
    (error,) = errors_in(rules, {"words": ["a" * 80 + "!"]})

    assert "could not be checked" in error.message


RUNAWAY = {"patternProperties": {"^(a|aa)+$": {"type": "string"}}}


@pytest.mark.slow
@pytest.mark.parametrize(
    "inner",
    [
        RUNAWAY,
        {"additionalProperties": False} | RUNAWAY,
        {"unevaluatedProperties": False, "allOf": [RUNAWAY]},
        {"propertyNames": {"pattern": "^(a|aa)+$"}},
        {"$schema": "http://json-schema.org/draft-07/schema#"} | RUNAWAY,
        {"$ref": "#/properties/inner/x-hidden", "x-hidden": RUNAWAY},
    ],
)
def test_every_pattern_that_a_schema_can_run_is_timed(inner):
    contract = Contract.from_structure({"properties": {"inner": inner}})

    (error,) = contract.check({"inner": {"a" * 80 + "!": 1}}, TODAY).errors

    assert "could not be checked" in error.message


@pytest.mark.parametrize("closing", ["additionalProperties", "unevaluatedProperties"])
@pytest.mark.parametrize(
    ("output", "rules"),
    [
        ({"n_a": 1, "n_b": 2, "copy": 3}, []),
        ({"n_a": 1.5}, ["type"]),
        ({"n_b": 9}, ["maximum"]),
        ({"copy": "x"}, ["type"]),
        ({"other": 1}, None),
    ],
)
def test_keys_by_pattern_mean_what_they_did(closing, output, rules):
    schema = {
        "properties": {"n_b": {"maximum": 5}, "copy": {"$ref": "#/patternProperties/^n_"}},
        "patternProperties": {"^n_": {"type": "integer"}},
        closing: False,
    }

    errors = Contract.from_structure(schema).check(output, TODAY).errors

    assert [e.rule for e in errors if e.rule != closing or rules is None] == (
        [closing] if rules is None else rules
    )


def test_a_pattern_may_be_put_in_words():
    contract = Contract.parse("a: {forbidden_pattern: {limit: '\\d', means: digits}}")

    assert "may have no digits" in contract.check({"a": "1"}, TODAY).errors[0].message
    assert instructions(contract).endswith("Rules: no digits.")


async def is_async(output):
    return True


def fails_late(output):
    yield None
    raise KeyError("price")


def asserts(output):
    raise ValueError("Too dull.")


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (lambda output: None, None),
        (lambda output: True, None),
        (lambda output: [], None),
        (lambda output: numpy.float64(1) > 0, None),
        (lambda output: False, "failed the check"),
        (lambda output: 0, "failed the check"),
        (lambda output: numpy.float64(1) < 0, "failed the check"),
        (lambda output: [True, False], "failed the check"),
        (lambda output: output, "not true, false or a message"),
        (lambda output: 1 / 0, "raised ZeroDivisionError"),
        (fails_late, "raised KeyError('price')"),
        (asserts, "Too dull."),
        (is_async, "is async"),
    ],
)
def test_own_checks_fail_closed(check, message):
    outcome = Contract.parse("title:").with_check(check).check({"title": "a"}, TODAY)

    assert [message in error.message for error in outcome.errors] == ([True] if message else [])


class Order(BaseModel):
    ready: bool
    label: str = Field(max_length=3)
    due: date | None = None


@pytest.mark.parametrize("structure", [Order, Order.model_json_schema()])
def test_a_schema_or_model_gives_the_structure(structure):
    contract = Contract.parse("label: {forbidden_chars: $}").with_structure(structure)

    good = contract.check({"ready": True, "label": "abc", "due": "2026-01-31"}, TODAY)
    bad = contract.check({"ready": "yes", "label": "abc$"}, TODAY)

    assert good.status == "valid"
    assert sorted(error.path for error in bad.errors) == ["label", "label", "ready"]
    assert broken(Contract.from_structure(structure).check({}, TODAY).errors) == [
        ("ready", "required"),
        ("label", "required"),
    ]


@pytest.mark.parametrize(
    ("structure", "cause"),
    [
        ({"type": "array"}, "must describe an object"),
        ({"type": "objekt"}, "schema is invalid"),
        ({"properties": {"a": {"$ref": "other.json"}}}, "not inside it"),
        ([dict], "JSON Schema or a type"),
    ],
)
def test_an_unusable_structure_is_refused(structure, cause):
    with pytest.raises(ConfigError, match=cause):
        Contract.from_structure(structure)


def test_own_checks_run_once_the_types_are_right():
    def mentions_fox(output):
        if "fox" not in output["title"]:
            yield "No fox."
            yield Finding(path="title", rule="tone", severity="warning", message="Dull.")

    plain = Contract.parse("title:")
    contract = plain.with_check(mentions_fox)
    outcome = contract.check({"title": "owl"}, TODAY)

    assert broken(outcome.errors + outcome.warnings) == [("$", "mentions_fox"), ("title", "tone")]
    assert contract.check({"title": "fox"}, TODAY).status == "valid"
    assert broken(contract.check({}, TODAY).errors) == [("title", "required")]
    assert plain.check({"title": "owl"}, TODAY).status == "valid"
    assert plain.version != contract.version


@pytest.mark.parametrize(
    ("rules", "last_fresh_day"),
    [
        (SHORT_FORM, date(2026, 8, 10)),
        (SHORT_FORM + "stale_after_days: 1", date(2026, 7, 12)),
        (SHORT_FORM + "a: {max_chars: {limit: 1, verified_date: 2026-07-01}}", date(2026, 7, 31)),
    ],
)
def test_rules_go_stale_the_day_after_their_term(rules, last_fresh_day):
    contract = Contract.parse(rules)
    next_day = date.fromordinal(last_fresh_day.toordinal() + 1)
    late = contract.check(listing(), next_day)

    assert not contract.check(listing(), last_fresh_day).stale
    assert late.stale
    assert "stale" in late.message
    assert build_overview(contract, next_day).stale


def test_gauges_give_each_count_against_its_limit():
    found = read_gauges(
        Contract.parse(SHORT_FORM), {"title": "Fox", "tags": ["x" * 21], "alt_text": 1}
    )

    assert [(g.path, g.measure, g.limit, g.met) for g in found] == [
        ("title", 3, 140, True),
        ("tags", 1, 13, False),
        ("tags[0]", 21, 20, False),
    ]
