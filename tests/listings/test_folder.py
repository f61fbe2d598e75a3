"""`cabida draft` on a folder, as a job."""

import asyncio
import json
import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

import pytest

from cabida.config.contract_files import load_contract
from cabida.core.errors import InvalidRequest
from cabida.listings.notes import PieceFacts, read_facts
from tests.support.gateway import CABIDA, cli, write_config
from tests.support.listings.drafts import (
    act,
    answer,
    edit,
    exported,
    never,
    png,
    seeing,
    settled,
    upload,
)
from tests.support.processes import eventually

slow = pytest.mark.slow


@pytest.fixture
def art(upstream, tmp_path):
    upstream.default = answer()
    write_config(tmp_path, deployments={"v": seeing(upstream)})
    (tmp_path / "art").mkdir()
    for number, name in enumerate(("fox", "hare", "owl")):
        (tmp_path / "art" / f"{name}.png").write_bytes(png(number))
    return tmp_path / "art"


def draft(art, *arguments):
    done = cli("draft", "etsy", "art", "--json", *arguments, cwd=art.parent)
    return [json.loads(line) for line in done.stdout.splitlines()]


def resumed(art):
    return [each["resumed"] for each in draft(art, "--resume")]


@slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_folder_is_paid_for_once(art, upstream, ending):
    upstream.will(answer(), never)
    with subprocess.Popen([*CABIDA, "draft", "etsy", "art"], cwd=art.parent) as process:
        eventually(lambda: len(upstream.calls) == 2)
        process.send_signal(ending)

    assert resumed(art) == [True, False, False]
    assert len(upstream.calls) == 4


@slow
def test_only_another_picture_or_other_notes_are_paid_for(art, upstream, start):
    (art / "fox.txt").write_bytes(b"\xef\xbb\xbfWoodblock\r\n")
    (art / "facts.csv").write_text("File;Series;Price\nFOX;Winter;30,50\n")
    assert draft(art)[0]["constants"]["price"] == "30.50"
    asked = upstream.calls[0].body["messages"][-1]["content"][1]["text"]
    assert asked.endswith("\nWoodblock\nSeries: Winter")

    (art / "facts.csv").write_text("file,Series,price\nfox.png,Winter,31\n")
    (art / "hare.txt").write_text("Linocut")
    (art / "owl.png").rename(art / "tawny.png")
    (art / "wren.png").write_bytes(png(0))
    assert resumed(art) == [True, False, True, False]
    pieces = exported(start())
    assert [each["constants"]["sku"] for each in pieces] == ["fox", "hare", "tawny", "wren"]
    assert (pieces[0]["constants"]["price"], len(upstream.calls)) == ("31", 5)


@slow
def test_the_page_and_the_command_share_their_pieces(art, upstream, start):
    gateway = start()
    fox = upload(gateway, "fox.png", png(0))
    settled(gateway)
    edit(gateway, fox, "title", "Mine")
    edit(gateway, fox, "price", "35", part="detail")
    (art / "facts.csv").write_text("file,price\nfox,30\n")
    draft(art, "--resume")
    act(gateway, fox, "review", reviewed=True)
    (art.parent / "tool.csv").write_text("Title,SKU,Price\n")

    draft(art, "--resume", "--reviewed", "--template", "tool.csv", "--export", "out.csv")

    assert (art.parent / "out.csv").read_text() == "Title,SKU,Price\nMine,fox,35\n"
    assert (len(upstream.calls), len(exported(gateway))) == (3, 3)


@slow
def test_exporting_the_reviewed_drafts_nothing_whatever_the_notes(art, upstream, start):
    draft(art, "--prompt", "Linocuts")
    (art / "wren.png").write_bytes(png(7))
    export = ("draft", "etsy", "art", "--resume", "--reviewed", "--export", "out.json")

    early = cli(*export, cwd=art.parent)
    assert (early.returncode, (art.parent / "out.json").exists()) == (1, False)
    assert "none of these is ticked" in early.stderr
    gateway = start()
    act(
        gateway,
        re.search(r"/drafts/(\w+)/image", gateway.http.get("/drafts").text)[1],
        "review",
        reviewed=True,
    )

    assert cli(*export, cwd=art.parent).returncode == 0
    assert [each["reviewed"] for each in json.loads((art.parent / "out.json").read_text())] == [
        True
    ]
    assert len(upstream.calls) == 3


@slow
def test_what_would_spoil_an_upload_is_pointed_out(art, upstream):
    (art / "FOX.Txt").write_text("Woodblock")
    (art / "hare.txt.txt").write_text("Linocut")
    (art / "facts.csv").write_text("file,sku,sizes\nfox,A1,A4; A3\nowl,A1,\n")
    (art.parent / "tool.csv").write_text("Title,SKU,Colour\n")

    done = cli(
        "draft", "etsy", "art", "--template", "tool.csv", "--export", "o.csv", cwd=art.parent
    )

    assert "Woodblock" in json.dumps(upstream.calls[0].body)
    said = " ".join(done.stderr.split())
    assert "art/hare.txt.txt is not read" in said and "FOX.Txt" not in said
    assert "art/owl.png: This repeats the sku of art/fox.png." in said
    assert "left blank: Colour." in said and "No column takes {size}" in said


@slow
def test_pieces_run_together_under_a_bar_with_the_cost(art, upstream):
    async def together(seen):
        while len(upstream.calls) < 3:
            await asyncio.sleep(0.02)
        return answer()

    upstream.default = together
    settings = {"concurrency": 3, "timeout": 30}
    write_config(art.parent, deployments={"v": seeing(upstream)}, drafts=settings)
    screen, terminal = pty.openpty()
    options = {"cwd": art.parent, "env": os.environ | {"TERM": "xterm", "COLUMNS": "100"}}
    with subprocess.Popen([*CABIDA, "draft", "etsy", "art"], stderr=terminal, **options) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as reading:
            while piece := reading.read(4096):
                shown += piece

    assert process.returncode == 0
    assert b"3/3" in shown
    assert b"$0.0090 so far" in shown


@slow
def test_declaring_the_rights_redrafts_that_stopped_piece_alone(art, upstream):
    upstream.will(*[answer(stop_reason="A mouse")] * 3)
    draft(art)

    pieces = draft(art, "--resume", "--hold-rights", "art/hare.png")

    assert [each["status"] for each in pieces] == ["stopped", "valid", "stopped"]
    assert [bool(each["rights"]) for each in pieces] == [False, True, False]
    whole_folder = cli("draft", "etsy", "art", "--hold-rights", "art", cwd=art.parent)
    assert "names one of the images" in whole_folder.stderr


@slow
def test_unreadable_notes_fail_their_piece_and_cost_nothing(art, upstream):
    (art / "fox.txt").write_bytes("Gravé".encode("utf-16"))
    (art / "hare.txt").write_text("x" * 2001)
    (art / "owl.txt").write_text("")

    fox, hare, owl = draft(art)

    assert "not UTF-8" in fox["error"]
    assert "2,000 characters" in hare["error"]
    assert (owl["status"], len(upstream.calls)) == ("valid", 1)


def facts(text):
    return read_facts(text.encode(), "f.csv", load_contract("etsy"), ["a/cafe\u0301.tif", "b.png"])


def test_a_row_finds_its_picture_however_it_is_spelt():
    found, remarks = facts("My prints\n\nYear\tFile name\n2024\tA\\Café \n2025\tc.png\n")

    assert found == {"a/cafe\u0301.tif": PieceFacts("Year: 2024", {"year": "2024"})}
    assert remarks == ["f.csv, row 5: no picture here is named 'c.png'."]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("series,year\nx,1", "`file` column"),
        ("file,year\nb,1\nb.png,2", "row 3: an earlier row"),
        ("file,year\nb,1,2", "row 2: The row has 3 cells"),
        ("file,year,Year\nb,1,2", "two columns"),
    ],
)
def test_a_doubtful_sheet_is_refused(text, said):
    with pytest.raises(InvalidRequest, match=said):
        facts(text)
