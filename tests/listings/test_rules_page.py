"""Keeping the rules with no model and no text editor."""

import html
import json
import re
from datetime import date

import pytest

from cabida.config.contract_files import SHIPPED, load_contract
from cabida.contracts.overview import build_overview
from cabida.listings.edits import fingerprint
from cabida.reverify.evidence import mark_unverified
from cabida.reverify.proposal import Review
from cabida.reverify.revision import revise
from tests.support.listings.drafts import exported, save_own, stock
from tests.support.upstream import completion

STALE_DAY = date(2027, 1, 25)
TITLE_LIMIT = "fields/title/max_chars/0"
FIRST_FORMAT = """\
---
# Mine
contract_format: 1
stop_rules:
  - The work is, or even looks like, that of a living artist.
blocks:
  PRACTICAL_BLOCK: {field: description, text: My paper}
fields:
  title: {max_chars: 99}
  tags:
    count: {limit: 13, house_rule: true}
  description:
    allow_html: {limit: false, source: html-guide}
sources: {help: saved/help.html, html-guide: saved/guide.html}
---
My voice.
"""


@pytest.fixture
def late(start, monkeypatch):
    monkeypatch.setattr("cabida.listings.pages.rules.today", lambda: STALE_DAY)
    return start()


def due(gateway):
    return re.findall(r'name="tick:([^"]+)"', gateway.http.get("/rules").text)


def confirm(gateway, ticked, **limits):
    return gateway.http.post("/rules/confirm", data={f"tick:{k}": "on" for k in ticked} | limits)


@pytest.mark.slow
def test_a_seller_clears_the_shipped_rules_in_two_sittings(late, tmp_path, upstream):
    before = (SHIPPED / "etsy.md").read_bytes()
    *first, last = due(late)
    assert "fields/title/max_allcaps_words" in first
    assert confirm(late, []).status_code == 400

    assert confirm(late, first[1:], **{TITLE_LIMIT: "130"}).is_redirect
    assert due(late) == [last]
    assert confirm(late, [last]).is_redirect

    assert "These rules are stale" not in late.http.get("/rules").text
    view = build_overview(load_contract(tmp_path / "rules" / "etsy.md"), STALE_DAY)
    assert (view.stale, view.rules[0].rule.limit) == (False, 130)
    assert ((SHIPPED / "etsy.md").read_bytes(), upstream.calls) == (before, [])


@pytest.mark.slow
def test_what_a_model_could_not_verify_is_left_for_the_seller(start, tmp_path, monkeypatch):
    text = (SHIPPED / "etsy.md").read_text(encoding="utf-8")
    reviews = {
        number: Review(path="", rule="", limit=0, detail="", verdict="confirmed")
        if rule.source and rule.source.location
        else mark_unverified(rule, "it has no address")
        for number, rule in enumerate(load_contract("etsy").terms.rules, 1)
        if not rule.house_rule
    }
    (tmp_path / "mine.md").write_text(revise(text, reviews, STALE_DAY)[0], encoding="utf-8")
    monkeypatch.setattr("cabida.listings.pages.rules.today", lambda: STALE_DAY)
    gateway = start(contracts={"etsy": "mine.md"})

    left = ["fields/title/max_allcaps_words", "fields/title/max_double_capital_words"]
    assert due(gateway) == left
    confirm(gateway, left)
    assert "These rules are stale" not in gateway.http.get("/rules").text


@pytest.mark.slow
def test_a_house_rule_can_give_way_to_a_correction(late, tmp_path):
    fewer = {"fields/tags/max_items": "10"}
    assert "contradict" in confirm(late, [], **fewer).text

    assert confirm(late, [], **fewer, **{"fields/tags/count": "10"}).is_redirect
    rules = load_contract(tmp_path / "rules" / "etsy.md").terms.rules
    assert [(r.limit, r.verified_date) for r in rules if r.name == "count"] == [(10, None)]


@pytest.mark.parametrize("limit", ["lots of them", "7"])
def test_a_limit_that_will_not_do_is_refused_and_kept_in_its_box(late, tmp_path, limit):
    reply = confirm(late, [], **{TITLE_LIMIT: limit})

    assert (reply.status_code, f"\n{limit}</textarea>" in reply.text) == (400, True)
    assert not (tmp_path / "rules").exists()


def test_typed_text_survives_a_broken_file_and_another_tab(start, tmp_path):
    gateway = start()
    save_own(gateway, PRACTICAL_BLOCK="Theirs")
    clash = save_own(
        gateway, **{"PRACTICAL_BLOCK": "Mine", "was:PRACTICAL_BLOCK": fingerprint("Old")}
    )
    assert (clash.status_code, "“Theirs”" in clash.text, "Mine<" in clash.text) == (409, True, True)

    (tmp_path / "rules" / "etsy.md").write_text("fields: [")
    broken = html.unescape(save_own(gateway, PRACTICAL_BLOCK="Mine").text)
    assert "not valid YAML" in broken
    assert "Mine</textarea>" in broken


@pytest.mark.slow
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_copy_in_the_first_format_opens_and_keeps_its_own_words(start, tmp_path, newline):
    path = tmp_path / "mine.md"
    path.write_text(FIRST_FORMAT, newline=newline)
    gateway = start(contracts={"etsy": "mine.md"})
    stock(gateway, "Fox")

    assert "At most 99 characters" in gateway.http.get("/rules").text
    assert save_own(gateway, PRACTICAL_BLOCK="On cotton paper").is_redirect

    (piece,) = exported(gateway)
    assert (piece["constants"], "On cotton paper" in piece["output"]["description"]) == ({}, True)
    terms = load_contract(path).terms
    assert (terms.rules[0].limit, terms.instructions) == (99, "My voice.")


@pytest.mark.slow
def test_a_contract_with_the_same_field_names_is_not_taken_for_etsys(start, tmp_path):
    text = "title: {max_chars: 60}\ntags: {max_items: 5}\ndescription: {max_chars: 160}\n"
    (tmp_path / "blog.yaml").write_text(text)
    gateway = start(contracts={"blog": "blog.yaml"})

    page = gateway.http.get("/rules?contract=blog").text

    assert "At most 60 characters" in page
    assert "SKU" not in page
    assert gateway.http.post("/rules/upgrade?contract=blog").status_code == 404
    assert (tmp_path / "blog.yaml").read_text() == text


@pytest.mark.parametrize("ticked", [False, True])
def test_what_no_source_bore_out_is_settled_with_the_diff(start, upstream, tmp_path, ticked):
    said = "Titles can have up to 120 characters."
    (tmp_path / "help.txt").write_text(said)
    (tmp_path / "shop.yaml").write_text(
        "verified_date: 2020-01-01\nsources: [help.txt]\ntitle: {max_chars: 140, max_words: 9}\n"
    )
    upstream.will(
        completion(json.dumps({"findings": [{"rule": 1, "quotation": said, "limit": 120}]}))
    )
    http = start(contracts={"shop": "shop.yaml"}).http

    proposal = http.post("/rules/reverify").text
    ticks = re.findall(r'name="(tick:[^"]+)"', proposal)
    seal = re.search(r'name="seal" value="(\w+)"', proposal)[1]
    http.post("/rules/apply", data={"seal": seal} | dict.fromkeys(ticks * ticked, "on"))

    page = http.get("/drafts").text
    assert (ticks, "rules are stale" in page) == (["tick:title/max_words"], False)
    assert ("No source bore out 1 rule" in page) != ticked
