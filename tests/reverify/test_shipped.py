"""A seller's copy, beside the contract that is shipped now."""

from pathlib import Path

import pytest

from cabida.config.contract_files import load_contract

EARLIER = """\
---
# Mine
verified_date: "2026-06-01"
stop_rules:
  - The work is rude.  # my own
blocks:
  PRACTICAL_BLOCK: {field: description, text: My paper}
fields:
  title:
    max_chars: 150
    min_chars: {limit: 30, house_rule: true}
  tags:
    max_items: {limit: 12, verified_date: "2099-01-01"}
  description: {}
---
My voice.
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_copy_gains_what_it_lacks_once_confirmed_and_loses_nothing(cli, newline):
    path = Path("mine.md")
    path.write_text(EARLIER, newline=newline)
    assert "--shipped" in cli("rules", "diff", "mine.md").err

    report = cli("rules", "diff", "mine.md", "--shipped", "etsy", "--json").results[0]
    assert path.read_text() == EARLIER
    assert cli("rules", "apply", "mine.md", "--yes").status == 0

    removed = [line for line in report["diff"].splitlines()[2:] if line.startswith("-")]
    assert removed == ["-    max_chars: 150"]
    kept = {each["rule"]: each["detail"] for each in report["reviews"] if each["verdict"] == "kept"}
    assert kept["max_items"] == "yours: at most 12 items (error); shipped: at most 13 items (error)"
    mine, shipped = load_contract(path).terms, load_contract("etsy").terms
    limits = {(rule.path, rule.name): rule.limit for rule in mine.rules}
    assert [limits["title", name] for name in ("max_chars", "min_chars", "max_words")] == [
        140,
        30,
        14,
    ]
    assert (limits["sku", "max_chars"], ("tags", "count") in limits) == (32, False)
    assert (mine.stop_rules[1:], mine.profiles) == (shipped.stop_rules, shipped.profiles)
    assert (mine.blocks[0].text, mine.instructions) == ("My paper", "My voice.")


def test_a_new_copy_is_what_its_name_then_means_and_lacks_nothing(cli):
    cli("rules", "copy", "etsy", "other.md")
    assert not Path("cabida.yaml").exists()
    cli("rules", "copy", "etsy")

    assert Path(cli("rules", "status", "etsy", "--json").results[0]["path"]).samefile("etsy.md")
    report = cli("rules", "diff", "etsy", "--json").results[0]
    assert (report["diff"], report["reviews"]) == ("", [])
