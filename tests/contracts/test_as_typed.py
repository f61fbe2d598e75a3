"""Every rule, typed as in JavaScript, a spreadsheet or careless YAML."""

import pytest

from cabida import ConfigError
from cabida.contracts import Contract
from cabida.contracts.nodes import read_count, read_flag
from cabida.contracts.rulebook import KINDS
from tests.support.contracts import errors_in


def load(rule):
    return Contract.parse(f"other: {{type: number}}\nf:\n  {rule}\n")


@pytest.mark.parametrize(
    ("rule", "bad", "good"),
    [
        ("banned_phrases: best, cheap", "So cheap", "Fine"),
        ('banned_phrases: "best,cheap"', "The best", "Fine"),
        ("banned_phrases: best; cheap", "So cheap", "Fine"),
        ("banned_phrases: best|cheap", "So cheap", "Fine"),
        ("banned_phrases: |\n    best\n    very cheap", "very cheap", "very good"),
        ("banned_phrases: ['well, actually']", "Well, actually", "Well made"),
        ("banned_phrases:\n    -best\n    -cheap", "so cheap", "Fine"),
        ("banned_phrases:\n    -cheap", "so cheap", "Fine"),
        ("banned_phrases:\r\n    best\r\n    very cheap\r", "very cheap", "very good"),
        ("banned_phrases: &words\n    best\n    cheap", "the best", "words"),
        ("banned_phrases: >\n    best\n    cheap\n  # why", "so cheap", "# why"),
        ("banned_phrases: |\n    - best\n    - cheap", "so cheap", "Fine"),
        ("banned_phrases: best,\n    very cheap", "very cheap", "very good"),
        ("banned_phrases:\n    - well, actually", "Well, actually", "Well made"),
        ("banned_phrases: 'best, #1'", "the #1 seller", "Fine"),
        ("banned_phrases: best #legal asked", "the best", "legal asked"),
        ("forbidden_chars: $% # no prices", "a%", "a#"),
        ("forbidden_chars: aeiou", "a", "b"),
        ("forbidden_pattern: '\\p{Extended_Pictographic}'", "😀", "No. 1 #"),
        ("forbidden_pattern: free, cheap", "free, cheap", "free"),
        ("banned_phrases: 1,000 sold", "1,000 sold", "1 left"),
        ("banned_phrases: [no, off, 3.10, null]", "v 3.10", "v 3.1"),
        ('forbidden_pattern: "\\bfree\\b"', "a free gift", "carefree"),
        ("forbidden_pattern: /free/i", "FREE", "paid"),
        ("forbidden_pattern: /free/", "free", "FREE"),
        ("forbidden_pattern: /^a\\/[/b]$/gm", "x\na/b", "xa/b"),
        ("forbidden_pattern: /usr/bin/", "in /usr/bin/", "usr/bin"),
        ("forbidden_pattern: |\n    free", "free", "paid"),
        ("forbidden_pattern: '\\\\begin'", "\\begin", "begin"),
        ("pattern: /^\\d+$/", "a1", "12"),
        ("pattern: /api/", "rapid", "/api/x"),
        ("max_matches: {limit: 1, pattern: /a/gi}", "aA", "ab"),
        ("max_word_repeats: {limit: 1, except: 'a, the'}", "cat cat", "the the a a"),
        ("forbidden_chars: $, ^", "a^", "a, b"),
        ("forbidden_chars: '.,;'", "a,", "a b"),
        ("once_only_chars: '% &'", "&&", "a b c"),
        ("choices: red, green", "blue", "green"),
        ("choices:\n    - black #000000", "blue", "black"),
        ("choices: [yes, no]", "maybe", "no"),
        ("sum_of: 1, 2", 4, 3),
        ("max_chars: 010", "x" * 11, "x" * 10),
        ("maximum: 1.125", 1.2, 1.1),
        ("max_chars: {limit: 1, severity: null}", "xx", "x"),
    ],
)
def test_a_rule_fires_as_it_was_meant(rule, bad, good):
    assert errors_in(f"f:\n  {rule}\n", {"f": bad})
    assert not errors_in(f"f:\n  {rule}\n", {"f": good})


def test_a_schemas_pattern_keeps_its_word_boundaries():
    rules = 'schema: {type: object, properties: {f: {type: string, not: {pattern: "\\bfree\\b"}}}}'

    assert errors_in(rules, {"f": "a free gift"})
    assert not errors_in(rules, {"f": "carefree"})


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("banned_phrases: /free/i", "need forbidden_pattern"),
        ("banned_phrases: [cheap*]", "need forbidden_pattern"),
        ('banned_phrases: ["\\bfree\\b"]', "control characters"),
        ("banned_phrases: [“best”, “cheap”]", "straight quotes"),
        ("banned_phrases: \"['a', 'b']\"", "straight quotes"),
        ("forbidden_pattern: '\\\\bfree\\\\b'", "each backslash once"),
        ('forbidden_pattern: "\\d+"', "single quotes"),
        ('forbidden_pattern: "\\P{L}"', "single quotes"),
        ('forbidden_pattern: r"free"', "pattern alone"),
        ("forbidden_pattern: “free”", "pattern alone"),
        ("forbidden_pattern: new RegExp('free')", "pattern alone"),
        ("forbidden_pattern: #\\w+", "expected text"),
        ("banned_phrases: best, #1", "starts a comment"),
        ("banned_phrases: best, #ad", "starts a comment"),
        ("banned_phrases:\n    - the #1 seller", "starts a comment"),
        ("banned_phrases: best, look no\n    further", "start each item"),
        ("forbidden_chars: $ % #", "starts a comment"),
        ("once_only_chars: $ # % # why", "starts a comment"),
        ("forbidden_chars: emoji", "needs forbidden_pattern"),
        ("forbidden_chars: $, Digits", "needs forbidden_pattern"),
        ("forbidden_chars: 0-9", "need forbidden_pattern"),
        ("forbidden_chars: /[<>]/g", "need forbidden_pattern"),
        ("forbidden_chars: '\\n'", "need forbidden_pattern"),
        ("allowed_categories: L, Nd", "Unicode category"),
        ("choices: [1,000, 2,000]", "write 1,000 as 1000"),
        ("choices: 1, 2", "in brackets"),
        ("minimum: 128.000", "128 or 128000"),
        ("at_least: 1.500", "1.5 or 1500"),
        ("earliest: 01/02/2026", "a date such as"),
        ("max_chars: 1\n  max_chars: 2", "already given"),
        ("maxLength: 5", "max_chars"),
    ],
)
def test_the_rest_is_refused_with_its_line_and_cause(rule, cause):
    with pytest.raises(ConfigError, match=rf"line [34]: .*{cause}"):
        load(rule)


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if kind.read is read_count])
def test_no_count_is_guessed(name):
    pattern = ", pattern: a" if "pattern" in KINDS[name].options else ""
    assert load(f"{name}: {{limit: '012'{pattern}}}").terms.rules[0].limit == 12
    for typed in ("1.000", "'1,5'", "20 %", "$5", "1:30", "TRUE", "null", "2k", "-1"):
        with pytest.raises(ConfigError, match=r"line 3: .*whole number"):
            load(f"{name}: {{limit: {typed}{pattern}}}")


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if kind.read is read_flag])
def test_every_switch_is_off_in_any_spelling(name):
    limits = {load(f"{name}: {typed}").terms.rules[0].limit for typed in ("FALSE", "'false'", "no")}

    assert limits == {False}


@pytest.mark.parametrize(
    "name", ["minimum", "maximum", *(name for name, kind in KINDS.items() if kind.refers_to)]
)
def test_a_limit_that_is_no_number_date_or_field_is_refused(name):
    for typed in ("1,5", "$5", "20 %", "null", "TRUE", "othr"):
        with pytest.raises(ConfigError, match="line 3: "):
            load(f"{name}: {typed}")


def test_tool_rules_name_one_whole_tool():
    with pytest.raises(ConfigError, match=r"line 3: .*whole name"):
        Contract.parse("contract_format: 2\ntool_rules:\n  Web*:\n    url: {max_chars: 9}\n")
