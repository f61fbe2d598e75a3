"""Nothing that a model wrote or a seller typed is lost."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from cabida.listings.edits import fingerprint
from tests.support.listings.drafts import (
    act,
    answer,
    edit,
    exported,
    rows,
    save_own,
    settled,
    stock,
    versions,
)
from tests.support.listings.samples import TITLE
from tests.support.needs import ROOT
from tests.support.upstream import completion, failure


def title(gateway):
    return exported(gateway)[0]["output"]["title"]


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (completion(""), "wrote nothing"),
        (completion('{"stop_reason": "Looks like a logo"}'), "Looks like a logo"),
        (completion("Sorry, no."), "not a whole listing"),
        (completion('{"stop_reason": null, "title": "Half"}'), "not a whole listing"),
        (completion('{"stop_reason": null, "title": "Ha', finish="length"), "ran out of room"),
        (failure(401, "Incorrect API key"), "Check the key"),
        (failure(500, "boom"), "Wait a minute"),
    ],
)
def test_a_run_that_gives_no_listing_leaves_the_earlier_one(start, upstream, reply, said):
    gateway = start()
    (draft,) = stock(gateway, "Mine")
    upstream.default = reply
    act(gateway, draft, "again")

    (piece,) = settled(gateway)
    assert (piece["status"], piece["output"]["title"]) == ("valid", "Mine")
    assert said in gateway.http.get("/drafts").text
    assert said in rows(gateway)[0]["warnings"]


def test_each_earlier_version_can_be_brought_back_and_goes_with_its_card(start):
    gateway = start()
    (draft,) = stock(gateway, "First")
    for text in ("A long title that I typed", "A long title that I typed myself", "Oops"):
        edit(gateway, draft, "title", text)
    act(gateway, draft, "again")
    settled(gateway)

    seen = []
    for version in versions(gateway, draft):
        assert act(gateway, draft, "restore", version=version).status_code == 200
        seen.append(title(gateway))
    assert seen == ["Oops", "A long title that I typed myself", "First"]
    assert TITLE in gateway.http.get(f"/drafts/{draft}/versions").text
    assert act(gateway, draft, "restore", version="none").status_code == 409
    gateway.http.delete(f"/drafts/{draft}")
    assert gateway.http.get(f"/drafts/{draft}/versions").status_code == 404


@pytest.mark.parametrize(
    ("part", "field", "held"),
    [("field", "title", "Mine"), ("notes", "notes", ""), ("detail", "section", None)],
)
def test_an_edit_of_text_that_has_since_changed_is_refused(start, part, field, held):
    gateway = start()
    (draft,) = stock(gateway, "Mine")

    sent = [edit(gateway, draft, field, each, part=part, base=fingerprint(held)) for each in "AAB"]

    assert [each.status_code for each in sent] == [200, 200, 409]


def test_a_tick_approves_only_the_text_that_was_seen(start):
    gateway = start()
    (draft,) = stock(gateway, "Mine")
    edit(gateway, draft, "title", "Another tab's")

    reply = act(gateway, draft, "review", reviewed=True, seen={"title": fingerprint("Mine")})

    assert (reply.status_code, exported(gateway)[0]["reviewed"]) == (409, False)


@pytest.mark.parametrize(
    ("typed", "mended"),
    [
        ("Fox.\n\nPaper: 300 gsm matte\nMy line\nSent flat\n\nBye", "Fox.\n\n{}\nMy line\n\nBye"),
        ("Fox.", "Fox.\n\n{}"),
        ("{0}\nFox.{0}", "{}\nFox."),
    ],
)
def test_altered_fixed_text_is_explained_and_put_back(start, typed, mended):
    gateway, block = start(), "Paper: 200 gsm matte\nSent flat"
    (draft,) = stock(gateway, "Mine")
    save_own(gateway, PRACTICAL_BLOCK=block)

    html = edit(gateway, draft, "description", typed.format(block)).json()["html"]
    assert "is fixed text" in html
    assert "[[" not in html
    act(gateway, draft, "mend")
    assert exported(gateway)[0]["output"]["description"] == mended.format(block)


def test_rights_are_declared_for_one_piece_and_recorded(start, upstream):
    upstream.default = lambda seen: (
        answer() if "hold the rights" in json.dumps(seen.body) else answer(stop_reason="A mouse")
    )
    gateway = start()
    mine, other = stock(gateway, "Mine", "Other")
    assert "Rights declared" in act(gateway, mine, "rights", held=True).text
    for draft in (mine, other):
        act(gateway, draft, "again")

    assert [each["output"]["title"] for each in settled(gateway)] == [TITLE, "Other"]
    declared, silent = (each["rights"] for each in rows(gateway))
    assert (bool(re.search(r"declared on \d{4}-", declared)), silent) == (True, "")
    assert "when you said that you hold" in act(gateway, mine, "rights", held=False).text


def test_a_draft_from_the_first_release_is_shown_edited_and_brought_back(start, tmp_path):
    release = ROOT / "tests" / "store" / "releases" / "0.1.0"
    with closing(sqlite3.connect(tmp_path / "cabida.db")) as database:
        database.executescript((release / "ledger.sql").read_text(encoding="utf-8"))
    gateway = start(contracts={"listing": release / "rules.yaml"})

    (draft,) = re.findall(r'data-id="(\w+)"', gateway.http.get("/drafts").text)
    edit(gateway, draft, "title", "Wasps")
    act(gateway, draft, "restore", version=versions(gateway, draft)[0])

    assert [(each["title"], each["tags"]) for each in rows(gateway)] == [("Bees", "bee, añil")]
