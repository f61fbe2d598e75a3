import asyncio
import io
import json
from pathlib import Path

import pytest
import time_machine
from aiohttp import web

from cabida.config.contract_files import load_contract
from cabida.reverify import sources
from cabida.reverify.evidence import normalise_text, review_claim
from tests.support.upstream import Scripted, completion

RULES = """\
# Our rules
verified_date: 2026-07-11
sources: [{source}]
title:
  max_chars: 140  # from the help page
  min_chars: {{limit: 10, house_rule: true}}
tags:
  count: 13
  max_chars_per_tag: 20
"""
PAGE = """<html><script>Titles can have up to 999 characters.</script>
<p>Titles can have up to <b>120</b>
 characters.</p><p>A listing has 13 tags.</p><p>Titles need over 5 letters.</p></html>"""
TITLE = {"rule": 1, "quotation": "Titles can have up to 120 characters.", "limit": 120}
COUNT = {"rule": 3, "quotation": "A listing has 13 tags.", "limit": 13}
INVENTED = {"rule": 4, "quotation": "Tags can have 50 characters.", "limit": 50}


def says(*findings):
    return completion(json.dumps({"findings": findings}))


def page(text, **more):
    return lambda seen: web.Response(text=text, content_type="text/html", **more)


@pytest.fixture
def upstream(cli):
    with Scripted() as server, time_machine.travel("2026-09-01T12:00Z"):
        Path("cabida.yaml").write_text(
            f"deployments:\n  local:\n    engine: generic\n    base_url: {server.url}\n"
            "    model: scripted-model\n    served_context_window: 3000\n"
        )
        server.paths["/v1/help"] = page(PAGE)
        Path("r.yaml").write_text(RULES.format(source=f'"{server.url}/help"'))
        yield server


def verdicts(cli):
    return [review["verdict"] for review in cli.results[0]["reviews"]]


def test_only_what_the_source_bears_out_changes_and_only_once_confirmed(cli, upstream, monkeypatch):
    path = Path("r.yaml")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    before = path.read_bytes()
    upstream.will(says(TITLE, COUNT, INVENTED, TITLE | {"rule": 2}, TITLE | {"rule": 99}))

    assert cli("rules", "reverify", "r.yaml", "--json").status == 0
    assert verdicts(cli) == ["changed", "confirmed", "unverified"]
    assert "+  max_chars: 120  # from the help page" in cli.results[0]["diff"]
    assert "tools" not in upstream.calls[0].body
    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    assert cli("rules", "apply", "r.yaml").status == 1
    assert path.read_bytes() == before

    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert cli("rules", "apply", "r.yaml").status == 0
    assert path.read_bytes() == (
        before.replace(b"2026-07-11", b'"2026-09-01"')
        .replace(b": 140", b": 120")
        .replace(b"tag: 20", b'tag: {limit: 20, unverified: true, verified_date: "2026-07-11"}')
    )
    # The rule that nothing confirmed keeps its age.
    assert cli("rules", "status", "r.yaml").status == 1


def test_apply_refuses_a_file_that_has_changed_since(cli, upstream):
    upstream.will(says(TITLE))
    cli("rules", "reverify", "r.yaml")
    edited = Path("r.yaml").read_text() + "# mine\n"
    Path("r.yaml").write_text(edited)

    assert cli("rules", "apply", "r.yaml", "--yes").status == 2
    assert "has changed since" in cli.err
    assert Path("r.yaml").read_text() == edited


def test_a_proposal_is_never_saved_over_the_contract(cli, upstream):
    before = Path("r.yaml").read_text()
    upstream.will(says(TITLE))

    assert cli("rules", "reverify", "r.yaml", "--proposal", "r.yaml").status == 2
    assert Path("r.yaml").read_text() == before


@pytest.mark.parametrize(
    ("findings", "why"),
    [
        ([TITLE | {"limit": 999}], "does not contain"),
        ([{"rule": 1, "quotation": "Titles can have up to 999", "limit": 999}], "not in the"),
        ([{"rule": 1, "quotation": "Titles can have up to 12", "limit": 12}], "does not contain"),
        ([{"rule": 1, "quotation": "120", "limit": 120}], "too short"),
        ([TITLE, COUNT | {"rule": 1}], "disagree"),
        ([], "no source"),
    ],
)
def test_what_code_cannot_confirm_is_unverified(cli, upstream, findings, why):
    upstream.will(says(*findings))

    review = cli("rules", "reverify", "r.yaml", "--json").results[0]["reviews"][0]
    cli("rules", "apply", "r.yaml", "--yes")

    assert review["verdict"] == "unverified"
    assert why in review["detail"]
    assert "max_chars: {limit: 140, unverified: true" in Path("r.yaml").read_text()


def test_a_house_rule_gives_way_to_a_sources_stricter_limit(cli, upstream):
    upstream.will(says({"rule": 1, "quotation": "Titles need over 5 letters", "limit": 5}))

    review = cli("rules", "reverify", "r.yaml", "--json").results[0]["reviews"][0]
    cli("rules", "apply", "r.yaml", "--yes")

    assert review["detail"] == "140 -> 5; your house rule min_chars gives way, 10 -> 2"
    assert [rule.limit for rule in load_contract("r.yaml").terms.rules[:2]] == [5, 2]
    assert "2 rules still stale" in cli.out


def test_a_shipped_contract_is_refused_before_anything_is_asked(cli, upstream, monkeypatch):
    monkeypatch.setattr("cabida.reverify.review.read_source", None)

    assert cli("rules", "reverify", "bluesky").status == 2
    assert ("cabida rules copy bluesky" in cli.err, upstream.calls) == (True, [])


def test_a_declined_proposal_leaves_no_file(cli, upstream, monkeypatch):
    upstream.will(says(TITLE))
    cli("rules", "reverify", "r.yaml")
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))

    assert cli("rules", "apply", "r.yaml").status == 1
    assert not Path("r.yaml.proposal.json").exists()


def test_a_specification_is_quoted_with_or_without_its_escapes():
    rule = load_contract("bluesky").terms.rules[1]
    source = normalise_text(json.dumps({"about": 'The "text" holds 4,000 bytes.\nNo more.'}))

    review = review_claim(rule, 'The "text" holds 4,000 bytes. No more.', "4000", "a.json", source)

    assert (review.verdict, review.proposed) == ("changed", 4000)


def test_a_long_local_source_is_excerpted_to_fit(cli, upstream):
    filler = "Shipping profiles describe carriers and their delivery times. " * 3000
    Path("help.txt").write_text(
        f"{filler}{TITLE['quotation']} {filler}{COUNT['quotation']}{filler}"
    )
    Path("r.yaml").write_text(RULES.format(source="help.txt"))
    upstream.will(says(TITLE, COUNT))

    report = cli("rules", "reverify", "r.yaml", "--json").results[0]

    (call,) = upstream.calls
    assert TITLE["quotation"] in call.body["messages"][-1]["content"]
    assert COUNT["quotation"] in call.body["messages"][-1]["content"]
    assert report["sources"][0]["excerpted"]
    assert verdicts(cli) == ["changed", "confirmed", "unverified"]


async def never(seen):
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (page("Gone", status=404), "HTTP 404"),
        (page("x" * (sources.MAX_BYTES + 1)), "larger than"),
        (page("<script>app()</script>"), "no text"),
        (page("", status=302, headers={"location": "/v1/help"}), "redirects more"),
        (never, "did not answer"),
    ],
)
def test_a_source_that_cannot_be_read_changes_nothing(cli, upstream, monkeypatch, answer, why):
    monkeypatch.setattr(sources, "TIMEOUT_SECONDS", 0.1 if answer is never else 30)
    upstream.paths["/v1/help"] = answer

    assert cli("rules", "reverify", "r.yaml").status == 3
    assert why in cli.err
    assert upstream.calls == []
    assert not Path("r.yaml.proposal.json").exists()


def test_a_redirect_to_another_site_is_not_followed(cli, upstream):
    elsewhere = upstream.url.replace("127.0.0.1", "localhost")
    upstream.paths["/v1/help"] = page("", status=302, headers={"location": f"{elsewhere}/moved"})

    assert "another site" in cli("rules", "reverify", "r.yaml").err
    assert "/v1/moved" not in [seen.path for seen in upstream.other_calls]


def test_web_search_only_finds_pages_and_only_on_the_named_site(cli, upstream):
    # A search's results are counted against the window.
    config = Path("cabida.yaml")
    config.write_text(config.read_text().replace("3000", "30000"))
    searched = "sources: {help: {search: 'title limit site:127.0.0.1'}}"
    Path("r.yaml").write_text(RULES.format(source="").replace("sources: []", searched))
    elsewhere = upstream.url.replace("127.0.0.1", "localhost")
    upstream.will(
        completion(f"See {elsewhere}/other and [help]({upstream.url}/help)."), says(TITLE)
    )

    assert "--search-model" in cli("rules", "reverify", "r.yaml").err
    report = cli("rules", "reverify", "r.yaml", "--search-model", "local", "--json").results[0]

    assert "web_search_options" in upstream.calls[0].body
    assert [source["location"] for source in report["sources"]] == [f"{upstream.url}/help"]
    assert verdicts(cli)[0] == "changed"
