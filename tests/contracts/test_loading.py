from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cabida.config.contract_files import copy_contract, load_contract, shipped_contracts
from cabida.contracts import Contract
from cabida.contracts.generation import instructions
from cabida.contracts.overview import build_overview
from cabida.contracts.text_edits import set_values
from cabida.core.errors import ConfigError
from tests.support.contracts import SHORT_FORM, TAGS, TITLE, TODAY, broken, listing

PROSE = (
    "\n# Voice\nBe warm.\n<!-- private -->\n## Sources\n- https://shop.example/a.\n- [b](b.txt)\n"
)


def limits(contract):
    view = build_overview(contract, TODAY)
    return view.verified_date, [(s.rule.path, s.rule.name, s.rule.limit) for s in view.rules]


@pytest.mark.parametrize(
    "text",
    [
        SHORT_FORM,
        "\ufeff" + SHORT_FORM.replace("\n", "\r\n"),
        SHORT_FORM.replace('"2026-07-11"', "2026-07-11"),
        SHORT_FORM.replace("140", '"140"').replace("false", "No"),
        f"---\n{SHORT_FORM}",
        f"---\n{SHORT_FORM}---\n{PROSE}",
        f"\ufeff```yaml\n{SHORT_FORM}```\n{PROSE}".replace("\n", "\r\n"),
        f"# Etsy rules\n\n```yml\n{SHORT_FORM}```",
    ],
)
def test_the_short_form_however_it_is_saved(text):
    assert limits(Contract.parse(text)) == (
        date(2026, 7, 11),
        [
            ("title", "max_chars", 140),
            ("title", "forbidden_chars", ("$", "^", "`", ".", "°")),
            ("title", "max_allcaps_words", 3),
            ("tags", "count", 13),
            ("tags", "allow_duplicates", False),
            ("tags[]", "max_chars_per_tag", 20),
            ("alt_text", "max_chars", 250),
        ],
    )


def test_markdown_gives_instructions_and_sources():
    contract = Contract.parse(f"---\n{SHORT_FORM}---\n{PROSE}")

    assert instructions(contract).startswith("# Voice\nBe warm.\n\nAnswer with")
    assert [s.location for s in build_overview(contract, TODAY).sources] == [
        "https://shop.example/a",
        "b.txt",
    ]


def test_under_fields_a_field_may_share_a_settings_name():
    contract = Contract.parse("fields:\n  instructions: {max_chars: 2}")

    assert contract.check({"instructions": "abc"}, TODAY).status == "invalid"


BOMB = "a: &a0 [x, x]\n" + "".join(f"b{n}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "empty"),
        ("title:\n  max_char: 1", 2, "Did you mean 'max_chars'"),
        ("```yaml\ntitle:\n  max_char: 1\n```", 3, "unknown rule"),
        ("```yaml\ntitle:\n", 1, "never closed"),
        ("tags:\n  max_chars_per_tga: 1", 2, "Did you mean 'max_chars_per_tag'"),
        ("title:\nmax_chars: 1", 2, "indented"),
        ("verifed_date: 2026-07-11\ntitle:", 1, "Did you mean 'verified_date'"),
        ("verified_date: 07/11/2026\ntitle:", 1, "year first"),
        ("verified_date: 2026-02-30\ntitle:", 1, "year first"),
        ("title:\n  max_chars: -1", 2, "whole number"),
        ("title:\n  max_chars:\n\nb:", 2, "found nothing"),
        ("title:\n  max_chars: 1\n  max_chars: 2", 3, "already given on line 2"),
        ("verified_date:\xa02026-07-11\ntitle:", 1, "no-break space"),
        ("title:\nsources: {max_items: 3}", 2, "`fields:`"),
        ("%YAML 1.3\n---\ntitle:", 1, "unknown version"),
        ('a:\n  description: "\\UFFFFFFFF"', 2, "escape"),
        ("a:\nschema: {$schema: [1]}", 2, "schema is invalid"),
        ("title:\n\tmax_chars: 1", 2, "not tabs"),
        ('title:\n  forbidden_chars: ["$"\nb:\n  count: 1', 2, "not valid YAML"),
        ("title:\n  forbidden_chars: [“$”]", 2, "straight quotes"),
        ("title:\n  pattern: '('", 2, "not a valid pattern"),
        ("title:\n  allowed_categories: [Letters]", 2, "Unicode category"),
        ("title:\n  max_chars: {limit: 1, severity: fatal}", 2, "error, warning"),
        ("title:\n  max_chars: {limit: 1, source: api}", 2, "neither listed"),
        ("title:\n  max_chars: {severity: warning}", 2, "`limit` is missing"),
        ("title:\n  max_chars:\xa05", 2, "no-break space"),
        ("title:\n\xa0\xa0max_chars: 5", 2, "no-break space"),
        ("# Rules\n\n```yaml\ntitle:\n  max_chars\u200b: 5\n```", 5, "zero-width space"),
        ("contract_format: 3\nnovelty: 1", 1, "upgrade"),
        ("a:\nschema: {type: objekt}", 2, "schema is invalid"),
        ("a: &a\n  items: *a", 1, "nested"),
        (BOMB, 1, "more than 20000 values"),
        ("a:\n  min_chars: 5\n  max_chars: 4", 3, "contradict"),
        ("a:\n  min_graphemes: 5\n  max_bytes: 4", 3, "contradict"),
        ("a:\n  count: 13\n  max_items: 12", 3, "contradict"),
        ("a:\n  minimum: 2\n  maximum: 1.5", 3, "contradict"),
        ("a:\n  count: 3\n  min_chars_per_item: 2\n  max_joined_chars: 7", 4, "contradict"),
        ("a:\n  count: 2\n  allow_duplicates: no\n  choices_per_item: [x]", 4, "contradict"),
        ("a:\n  choices: [abc]\n  max_chars: 2", 2, "contradict"),
        ("a:\n  pattern: x\n  forbidden_pattern: x", 3, "contradict"),
        ("a:\n  count: 3\n  max_chars: 2", 3, "max_chars_per_item"),
        ("a: {max_chars: 2}\nblocks:\n  B: {field: a, text: abc}", 3, "contradicts"),
        ("a:\nblocks:\n  B: {field: b, text: abc}", 3, "not a text field"),
    ],
)
def test_a_broken_contract_is_reported_with_its_line(text, line, cause):
    with pytest.raises(ConfigError) as caught:
        Contract.parse(text, path="rules.md")

    assert caught.value.message.startswith(f"rules.md, line {line}: ")
    assert cause in caught.value.message


def test_limits_that_only_just_agree_load():
    rules = "a: {count: 3, min_chars_per_item: 2, max_chars_per_item: 2, max_joined_chars: 8}"

    assert Contract.parse(rules).check({"a": ["ab", "cd", "ef"]}, TODAY).status == "valid"


@pytest.mark.stress
@given(st.integers(0, 4000), st.integers(0, 12), st.text(":-[]{}&*!|>'\"#\n ?%a1", max_size=4))
def test_any_slip_of_the_hand_loads_or_names_a_line(at, removed, typed):
    text = Path(load_contract("etsy").path).read_text(encoding="utf-8")
    try:
        assert Contract.parse(text[:at] + typed + text[at + removed :]).version
    except ConfigError as error:
        assert ", line " in error.message


def test_an_edit_applies_at_once_and_a_broken_one_not_at_all(tmp_path):
    path = tmp_path / "rules.yaml"
    path.write_text("title: {max_chars: 140}")
    first = load_contract(path)
    assert load_contract(path) is first

    path.write_text("title: {max_chars: 120}")
    assert limits(load_contract(path))[1] == [("title", "max_chars", 120)]
    assert load_contract(path).version != first.version

    path.write_text("title: {max_chars: 100}\ntags: {cuont: 1}")
    with pytest.raises(ConfigError, match="line 2"):
        load_contract(path)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(SHORT_FORM.encode("cp1252"), "line 4: this is not UTF-8"), (b"#" * 2_000_000, "longer than")],
    ids=["encoding", "size"],
)
def test_an_unreadable_file_names_the_cause(tmp_path, data, cause):
    (tmp_path / "rules.yaml").write_bytes(data)

    with pytest.raises(ConfigError, match=cause):
        load_contract(tmp_path / "rules.yaml")


def test_every_shipped_rule_says_where_it_comes_from():
    assert shipped_contracts() == ["app-store", "bluesky", "etsy", "google-ads"]
    for name in shipped_contracts():
        for status in build_overview(load_contract(name), TODAY).rules:
            rule = status.rule
            assert rule.house_rule or rule.unverified or (rule.source and rule.grade), rule


@pytest.mark.parametrize(
    ("changes", "errors", "warnings"),
    [
        ({}, [], []),
        ({"title": TITLE + " 8×10″ – A/B ™"}, [], []),
        ({"title": TITLE + " 🦊"}, ["allowed_categories"], []),
        ({"title": TITLE + " 8.5"}, ["forbidden_chars"], []),
        ({"title": TITLE + " & a & b"}, ["once_only_chars"], []),
        ({"title": TITLE + " PDFs USB-c JPGs PNGs"}, ["max_double_capital_words"], []),
        ({"title": "x" * 79}, [], ["min_chars"]),
        ({"title": "x" * 140}, [], ["max_chars"]),
        ({"title": "x" * 141}, ["max_chars"], ["max_chars"]),
        ({"title": "Stunning " + TITLE}, [], ["banned_phrases", "forbidden_pattern"]),
        ({"tags": [*TAGS[1:], "mother's day"]}, [], []),
        ({"tags": [*TAGS[1:], "mother’s day"]}, ["allowed_categories_per_tag"], []),
        ({"tags": TAGS[1:]}, ["count"], []),
        ({"description": "<p>Fox</p> [[PRACTICAL_BLOCK]]"}, ["allow_html"], []),
        ({"alt_text": "x" * 251}, ["max_chars"], []),
        ({"alt_text": "fox, wall art, nursery, gift"}, [], ["allow_keyword_list"]),
    ],
)
def test_etsy(changes, errors, warnings):
    outcome = load_contract("etsy").check(listing(**changes), TODAY)

    assert [error.rule for error in outcome.errors] == errors
    # TITLE has as many words as Etsy advises, so any more are one too many.
    found = {warning.rule for warning in outcome.warnings} - {"max_words"}
    assert found == {*warnings, "placeholder"}


ADS = {"headlines": ["a", "b", "猫" * 15], "descriptions": ["a", "b"]}
APP = {"name": "Ab", "subtitle": "a", "description": "a", "keywords": ["é" * 50, "b" * 49]}


@pytest.mark.parametrize(
    ("name", "inside", "outside", "error"),
    [
        ("google-ads", ADS, {"headlines": ["a", "b", "猫" * 15 + "a"]}, "max_width_per_headline"),
        ("app-store", APP, {"keywords": ["a" * 50, "b" * 50]}, "max_joined_chars"),
        ("bluesky", {"text": "😀" * 300}, {"text": "a" * 301}, "max_graphemes"),
        ("bluesky", {"text": "👨‍👩‍👧" * 166}, {"text": "👨‍👩‍👧" * 167}, "max_bytes"),
    ],
)
def test_the_other_shipped_contracts(name, inside, outside, error):
    contract = load_contract(name)

    assert contract.check(inside, TODAY).errors == ()
    assert [found.rule for found in contract.check(inside | outside, TODAY).errors] == [error]


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        *((text, None) for text in ("Fresh Flowers From $19.99", "Acme® 24/7 Care, UK & USA")),
        *((text, None) for text in ("Sizes 10 12 14 16 18", "Save 1,000 by 01.02.2027")),
        *((text, None) for text in ("Visit Flowers.com Today", "B2B Plans, 4K TVs", "花を贈ろう")),
        *((text, "error") for text in ("Flowers!!", "Really?!", "Flowers 🌷", "I ❤ Tulips")),
        *((text, "error") for text in ("ﾌﾗﾜｰ", "• Roses", "1. Roses 2. Tulips", "Click Here")),
        *((text, "error") for text in ("Call (800) 555-0199", "+44 20 7946 0958", "020 7946 0958")),
        *((text, "error") for text in ("Buy  roses", "Roses,tulips", "f l o w e r s")),
        *((text, "warning") for text in ("*Flowers*", "Fl@wers", "f1owers", "F.L.O.W.E.R.S.")),
        *((text, "warning") for text in ("FLOWERS", "FlOwErS", "BUY NOW", "Sale, sale today")),
    ],
)
def test_googles_editorial_rules(text, verdict):
    for field in ("headlines", "descriptions"):
        outcome = load_contract("google-ads").check(ADS | {field: ["a", "b", text]}, TODAY)

        found = (*outcome.errors, *outcome.warnings)
        assert (found[0].severity if found else None) == verdict


@pytest.mark.parametrize(
    ("name", "output", "errors", "warnings"),
    [
        ("google-ads", ADS | {"descriptions": ["a!", "b"]}, [], []),
        ("google-ads", ADS | {"descriptions": ["a!", "b!"]}, [], ["descriptions"]),
        ("google-ads", ADS | {"headlines": ["a", "b", "c!"]}, [], ["headlines[2]"]),
        ("app-store", APP | {"description": "<b>Notes</b>"}, ["description"], []),
        ("app-store", APP | {"keywords": ["art", "ai"]}, ["keywords[1]"], []),
        (
            "app-store",
            APP | {"name": "Fox Notes", "keywords": ["note", "fox"]},
            [],
            ["keywords[1]"],
        ),
        ("app-store", APP | {"keywords": ["like TikTok"]}, [], ["keywords[0]"]),
    ],
)
def test_rules_across_an_ad_or_a_page(name, output, errors, warnings):
    outcome = load_contract(name).check(output, TODAY)

    assert [each.path for each in outcome.errors] == errors
    assert [each.path for each in outcome.warnings] == warnings


def test_format_1_still_has_a_field_named_tool_rules():
    contract = Contract.parse("contract_format: 1\ntool_rules: {max_chars: 3}")

    assert [e.path for e in contract.check({"tool_rules": "four"}, TODAY).errors] == ["tool_rules"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tool_rules: {refund: {amount: {maximum: 1}}}", "add `contract_format: 2`"),
        ("contract_format: 2\ntool_rules:", "each tool's name"),
        ("contract_format: 2\ntool_rules: {refund: }", "refund has no arguments"),
        ("contract_format: 2\ntool_rules: {refund: {amount: {maxmum: 1}}}", "mean 'maximum'"),
        ("contract_format: 2\ntool_rules: {f: {a: {minimum: 2, maximum: 1}}}", "contradict"),
        ("contract_format: 2\nstop_rules: [Ever.]\ntool_rules: {f: {a: }}", "need an answer"),
        ("a: {pattern: '(a{9999}){9999}'}", "repeats too much"),
        ("schema: {patternProperties: {'(': {}}}", "unusable pattern"),
    ],
)
def test_flaws_in_tool_rules_and_patterns(text, cause):
    with pytest.raises(ConfigError, match=cause):
        Contract.parse(text)


@pytest.mark.parametrize(
    "own", ["Paper: 308 gsm # rag\n\n  Inks: “pigment” \\1\n---\n```", " a\tb\n\u2028c", "One line"]
)
def test_a_copy_takes_the_sellers_block_and_never_overwrites(tmp_path, own):
    path = copy_contract("etsy", tmp_path, blocks={"PRACTICAL_BLOCK": own})
    outcome = load_contract(path).check(listing(description="[[PRACTICAL_BLOCK]]"), TODAY)

    assert outcome.output["description"] == own
    assert broken(outcome.errors + outcome.warnings) == []
    with pytest.raises(ConfigError, match="already exists"):
        copy_contract("etsy", path)


def test_a_block_that_breaks_the_contract_is_not_written(tmp_path):
    with pytest.raises(ConfigError, match="allow_html"):
        copy_contract("etsy", tmp_path, blocks={"PRACTICAL_BLOCK": "<b>Paper</b>"})

    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("before", "values", "after"),
    [
        ("r: 1  # why\n", {"limit": 2}, "r: 2  # why\n"),
        ("r: &n 1\n", {"limit": 2}, "r: &n 2\n"),
        ("r: 1 # why\n", {"unverified": True}, "r: {limit: 1, unverified: true} # why\n"),
        ("r: { limit: 1 }\n", {"limit": 2, "a": "b"}, 'r: { limit: 2, a: "b" }\n'),
        ("r:\r\n  limit: 1\r\n", {"a": True}, "r:\r\n  a: true\r\n  limit: 1\r\n"),
        (
            "r:\n- a # one\n- b # two\n\n# end",
            {"limit": ["c"]},
            'r:\n# one\n  ["c"] # two\n\n# end',
        ),
        ("\ufeff---\nr: [é]\n---\nr: 1", {"limit": ["°"]}, '\ufeff---\nr: ["°"]\n---\nr: 1'),
        ("q: &q {limit: 1}\nr: *q\n", {"a": 2}, "q: &q {limit: 1, a: 2}\nr: *q\n"),
        ("r: &r {limit: 1}\ns: {<<: *r}\n", {"a": 2}, "r: &r {limit: 1, a: 2}\ns: {<<: *r}\n"),
        ("n: &n 1\nr: {limit: *n}\n", {"a": 2}, "n: &n 1\nr: {limit: *n, a: 2}\n"),
        ("r:\n  text: a # b\n", {"text": "c\nd"}, "r:\n  text: |- # b\n    c\n    d\n"),
        # As a literal block, the text would take in the comment below it.
        ("r:\n  text: a\n    # b\n", {"text": "c\nd"}, 'r:\n  text: "c\\nd"\n    # b\n'),
    ],
)
def test_an_edit_keeps_every_other_byte(before, values, after):
    assert set_values(before, ("r",), values) == after


def test_an_edit_that_would_say_something_else_is_refused():
    with pytest.raises(ConfigError, match=r"Line 3 .* by hand"):
        set_values("n: &n a\nr:\n- b\n- *n\n", ("r",), {"limit": ["c"]})
