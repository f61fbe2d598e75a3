"""The page of a large shop, and its queue."""

import re
import sqlite3
import threading
from contextlib import closing

import pytest

from cabida.core.failure import Failure, UpstreamFailed
from cabida.listings.edits import fingerprint
from cabida.listings.pacing import choose_wait
from tests.support.listings.drafts import (
    act,
    answer,
    edit,
    exported,
    never,
    once,
    png,
    save_own,
    settled,
    stock,
    told,
    upload,
    versions,
)
from tests.support.processes import eventually
from tests.support.upstream import failure


@pytest.fixture
def gateway(start, quickly):
    return start()


def shown(gateway, **query):
    page = gateway.http.get("/drafts", params=query).text
    return re.findall(r'<h3 id="name-\w+">(?:<a [^>]*>)?([^<]*)', page)


def give_facts(gateway, text, name="facts.csv"):
    return gateway.http.post("/drafts/facts", files={"file": (name, text)}).json()


def test_pieces_are_counted_filtered_searched_and_paged(gateway):
    ids = stock(gateway, "Héron at Dusk", "Costs $5", *(f"Fox {n}" for n in range(15)))
    upload(gateway, "empty.png", b"")
    act(gateway, ids[2], "review", reviewed=True)

    assert "2 needing work · 1 reviewed" in gateway.http.get("/drafts").text
    assert shown(gateway, show="work") == ["empty.png", "p2.png"]
    assert shown(gateway, show="reviewed") == ["p3.png"]
    assert shown(gateway, q="dusk HÉRON") == shown(gateway, q="p1.png") == ["p1.png"]
    assert shown(gateway, q="heron") == ["p1.png"]
    assert shown(gateway, page=2) == shown(gateway, page=6) == ["p3.png", "p2.png", "p1.png"]
    assert (len(shown(gateway)), len(shown(gateway, view="list"))) == (15, 18)


def test_a_provider_that_asks_to_wait_holds_the_queue_and_fails_nothing(gateway, upstream):
    upstream.will(failure(429, headers={"retry-after": "3600"}))
    for name in "ab":
        upload(gateway, name)

    eventually(lambda: "Waiting until" in gateway.http.get("/drafts").text)

    assert "asked us to wait until" in gateway.http.get("/drafts").text
    assert ([each["status"] for each in exported(gateway)], len(upstream.calls)) == (
        ["queued"] * 2,
        1,
    )


def test_the_queue_goes_on_after_its_wait(gateway, upstream, monkeypatch):
    monkeypatch.setattr("cabida.pipeline.failover.MAX_PAUSES", 0)
    monkeypatch.setattr("cabida.pipeline.failover.MAX_RETRIES", 0)
    upstream.will(failure(503, headers={"retry-after": "1"}))
    upload(gateway)

    assert [(each["status"], each["error"]) for each in settled(gateway)] == [("valid", None)]


def test_waiting_has_an_end():
    def wait(waits, **failed):
        return choose_wait(UpstreamFailed(Failure(message="", **failed)), waits)

    assert [wait(n, kind="overload", retry_after=9) for n in (11, 12)] == [9, None]
    assert [wait(n, kind="overload", retry_after=60) for n in (719, 720)] == [60, None]
    assert [wait(n, kind="rate_limit") for n in (0, 3, 4)] == [15, 120, None]
    assert wait(0, kind="quota") is None


def test_all_the_failed_are_run_again_and_no_others(gateway, upstream):
    upstream.will(failure(400), answer(stop_reason="A logo"), answer(), failure(400))
    for name in "abcd":
        upload(gateway, name)
    upload(gateway, "empty", b"")
    settled(gateway)

    assert gateway.http.post("/drafts/again").json() == {"queued": 2}
    assert [each["status"] for each in settled(gateway)] == [
        "valid",
        "stopped",
        "valid",
        "valid",
        "failed",
    ]


def test_a_hung_call_shows_its_time_and_lets_the_next_go(gateway, upstream, tmp_path):
    upstream.will(never)
    for name in "ab":
        upload(gateway, name)
    eventually(lambda: "It began at" in gateway.http.get("/drafts").text)
    assert exported(gateway)[1]["status"] == "queued"

    with closing(sqlite3.connect(tmp_path / "cabida.db")) as database, database:
        database.execute("UPDATE drafts SET started = started - 100")

    eventually(lambda: [each["status"] for each in exported(gateway)] == ["running", "valid"])


def test_a_rewording_keeps_what_is_typed_meanwhile(gateway, upstream):
    (draft,) = stock(gateway, "A long title")
    go = threading.Event()
    upstream.will(once(go, answer(title="Short", alt_text="The model's")))

    act(gateway, draft, "reword", field="title", instruction="Shorter")
    assert edit(gateway, draft, "alt_text", "Mine").status_code == 200
    go.set()

    output = settled(gateway)[0]["output"]
    assert (output["title"], output["alt_text"]) == ("Short", "Mine")
    act(gateway, draft, "restore", version=versions(gateway, draft)[0])
    assert exported(gateway)[0]["output"]["title"] == "A long title"


def test_the_same_file_is_drafted_once_for_each_product(gateway, upstream):
    first = upload(gateway, "fox.png")

    assert upload(gateway, "shop/fox.png") == first
    assert upload(gateway, "fox.png", facts='{"profile": "download"}') != first
    assert [each["constants"]["sku"] for each in settled(gateway)] == ["fox", "fox-2"]


def test_a_later_sheet_reaches_stored_pieces_and_its_correction_clears_them(gateway, upstream):
    for number, name in enumerate(("fox.png", "owl.png", "hare.png")):
        upload(gateway, name, png(number))
    settled(gateway)
    give_facts(gateway, "file,price\nfox,30\nowl,31\n")
    give_facts(gateway, "file,price\nhare,32\n")

    assert give_facts(gateway, "file,price\nfox,35\n")["dropped"] == ["owl.png"]
    assert [each["constants"]["price"] for each in exported(gateway)] == ["35", "", "32"]

    for _ in range(2):
        give_facts(gateway, "file,set\nowl,Pair\nhare,Pair\n", "sets.csv")
    assert [each["status"] for each in settled(gateway)] == ["valid", "invalid", "invalid", "valid"]
    assert [told(call)[1] for call in upstream.calls] == [1, 1, 1, 2]


@pytest.mark.parametrize("earlier_release", [False, True])
def test_a_changed_block_clears_the_ticks_of_its_own_pieces(gateway, tmp_path, earlier_release):
    ids = stock(gateway, "Print", "Download")
    edit(gateway, ids[1], "profile", "download", part="detail")
    for draft in ids:
        act(gateway, draft, "review", reviewed=True)
    if earlier_release:
        with closing(sqlite3.connect(tmp_path / "cabida.db")) as database, database:
            database.execute(
                "UPDATE drafts SET approved = NULL, slug = NULL, revision = revision - 1"
            )

    gateway.http.post("/rules/own?profile=download", data={"PRACTICAL_BLOCK": "A file"})

    pieces = exported(gateway)
    assert [(each["reviewed"], each["constants"]["sku"]) for each in pieces] == [
        (True, "p1"),
        (False, "p2"),
    ]
    assert pieces[1]["output"]["description"].endswith("\n\nA file")


def test_a_new_profile_shares_what_it_does_not_change(gateway):
    (draft,) = stock(gateway, "Card")
    save_own(gateway, PRACTICAL_BLOCK="Matte", price="24", quantity="5")
    gateway.http.post("/rules/profile", data={"new_profile": "greeting card"})
    gateway.http.post("/rules/own?profile=greeting card", data={"price": "4", "quantity": "5"})
    save_own(gateway, quantity="9")
    edit(gateway, draft, "profile", "Greeting Card", part="detail")

    constants = exported(gateway)[0]["constants"]
    assert (constants["price"], constants["quantity"]) == ("4", "9")


def test_a_refused_form_shows_what_another_tab_saved_in_its_untouched_boxes(gateway):
    save_own(gateway, section="Theirs")
    form = {"section": "", "was:section": fingerprint(""), "PRACTICAL_BLOCK": "One<br>Two"}

    refused = save_own(gateway, **form)

    assert (refused.status_code, 'value="Theirs"' in refused.text) == (400, True)
    assert "One&lt;br&gt;Two" in refused.text


def test_a_cancelled_run_leaves_no_remark_on_the_earlier_text(gateway, upstream):
    (draft,) = stock(gateway, "Fox")
    upstream.default = never
    act(gateway, draft, "again")

    assert "ancelled" not in act(gateway, draft, "cancel").text
