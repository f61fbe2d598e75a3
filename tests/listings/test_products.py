"""What a model is told, and a shop's profiles, sets and rewordings, on the command line."""

import json
import time
from pathlib import Path

import pytest
import xlsxwriter

from cabida.contracts.text_edits import set_values
from tests.support.gateway import write_config
from tests.support.listings.artwork import landscape
from tests.support.listings.drafts import answer, never, png, seeing, told
from tests.support.listings.samples import TITLE
from tests.support.upstream import completion, failure

AI_LINE = "This artwork was made with the help of AI."


@pytest.fixture
def draft(cli, upstream, quickly):
    upstream.default = answer()
    write_config(Path(), deployments={"v": seeing(upstream)})
    Path("art").mkdir()
    for number, name in enumerate(("fox", "hare", "owl")):
        Path("art", f"{name}.png").write_bytes(png(number, 80))
    return lambda *arguments: cli("draft", "etsy", *arguments, "--json").results


def facts(text):
    Path("art/facts.csv").write_text(text, encoding="utf-8")


def own_rules(cli, **download):
    Path("block.txt").write_text("Rolled in a tube")
    cli("rules", "copy", "etsy", "--block", "PRACTICAL_BLOCK=block.txt")
    text = Path("etsy.md").read_text(encoding="utf-8")
    text = set_values(text, ("constants", "sizes"), {"value": "8x10 in = 18.25, A3 = 30"})
    Path("etsy.md").write_text(set_values(text, ("profiles", "download"), download), "utf-8")


def test_each_profile_has_its_own_block_prices_and_language(draft, cli, upstream):
    own_rules(
        cli, PRACTICAL_BLOCK="Nur eine Datei", price="6", language="German", ai_line="Mit KI."
    )
    facts("file,Profile,Made with AI\nfox,,TRUE\nhare,Download,x\nowl,print,no\n")

    fox, hare, owl = draft("art")

    ends = [each["output"]["description"].partition("\n\n")[2] for each in (fox, hare, owl)]
    assert ends == [
        f"Rolled in a tube\n\n{AI_LINE}",
        "Nur eine Datei\n\nMit KI.",
        "Rolled in a tube",
    ]
    assert (hare["profile"], hare["constants"]["price"], hare["sizes"]) == ("download", "6", [])
    assert [size["price"] for size in owl["sizes"]] == ["18.25", "30"]
    printed, download, _ = (told(call)[0] for call in upstream.calls)
    for fact in ('"fox.png"', "portrait, about 4:5", "8x10 in; A3", "in English", "in a tube"):
        assert fact in printed
    assert all(fact in download for fact in ("in German", "Nur eine Datei", "digital file"))
    assert not any(fact in download for fact in ("tube", "A3")) and "18.25" not in printed


@pytest.mark.parametrize(
    ("sheet", "said"),
    [
        ("file,profile\nfox,downlod\n", "Did you mean 'download'"),
        ("file,ai\nfox,partly\n", "not yes or no"),
        ("file,set,price\nfox,Trio,5\nowl,trio,6\n", "two values for price"),
    ],
)
def test_a_doubtful_product_costs_nothing(draft, cli, upstream, sheet, said):
    facts(sheet)

    assert (said in draft("art")[0]["error"], cli.status, upstream.calls) == (True, 2, [])


def test_a_set_is_one_listing_of_several_images(draft, upstream):
    facts("file,set,price,Subject\nowl,Night Wood,40,An owl\nfox,night wood,,A fox\n")

    night, _ = draft("art")

    assert (night["set"], night["files"]) == ("Night Wood", ["art/owl.png", "art/fox.png"])
    assert (night["constants"]["sku"], night["constants"]["price"]) == ("night-wood", "40")
    text, images = told(upstream.calls[0])
    assert (images, "Image 2, Subject: A fox" in text, "[EDIT" in text) == (2, True, False)
    assert [each["resumed"] for each in draft("art", "--resume")] == [True, True]

    draft("art/fox.png", "--reword", "alt_text", "--prompt", "Plainer")
    assert told(upstream.calls[-1])[1] == 2
    facts("file,set\nowl,Night Wood\nfox,Night Wood\nhare,Night Wood\n")
    assert draft("art", "--resume")[0]["constants"]["sku"] == "night-wood"
    assert [each["set"] for each in draft("--stored")] == ["Night Wood", None]


def test_one_field_is_reworded_and_the_rest_kept_by_code(draft, cli, upstream):
    (before,) = draft("art/fox.png")
    reword = "art/fox.png", "--reword", "Title", "--prompt", "Shorter"
    upstream.will(answer(title="Red Fox Print", tags=["other"], description="Other"))

    (after,) = draft(*reword)

    assert (after["output"], cli.status) == (before["output"] | {"title": "Red Fox Print"}, 0)
    assert all(part in told(upstream.calls[-1])[0] for part in (TITLE, "Shorter"))
    upstream.default = completion('{"title": "A $5 fox"}')
    (kept,) = draft(*reword)
    assert (kept["output"], "broke a rule" in kept["error"], cli.status) == (
        after["output"],
        True,
        1,
    )
    assert draft("art/fox.png", "--resume")[0]["output"] == after["output"]
    for wrong in (("art/owl.png", *reword[1:]), reword[:3], (*reword[:2], "price", *reword[3:])):
        assert (len(draft(*wrong)), cli.status, len(upstream.calls)) == (1, 2, 4)


def test_resuming_with_no_prompt_uses_the_stored_notes(draft, upstream):
    Path("art/hare.txt").write_text("Spring")
    upstream.will(answer(), answer(), failure(400))
    draft("art", "--prompt", "Linocuts")
    Path("art/hare.txt").write_text("Winter")

    pieces = draft("art", "--resume", "--export", "out.csv")

    assert [each["resumed"] for each in pieces] == [True, False, False]
    notes = [told(call)[0].partition("owner:\n")[2] for call in upstream.calls[3:]]
    assert notes == ["Linocuts\nWinter", "Linocuts"]


def test_what_is_stored_is_exported_with_no_model_and_todays_facts(draft, cli, upstream):
    facts("file,price\nfox,30\nhare,31\n")
    draft("art", "--prompt", "Linocuts")
    Path("art/wren.png").write_bytes(png(3, 80))
    Path("art/facts.csv").unlink()
    with xlsxwriter.Workbook("art/facts.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "My shop")
        sheet = book.add_worksheet()
        sheet.write_row(2, 1, ["File", "Price"])
        sheet.write_row(3, 1, ["C:\\Shop\\art\\fox.png", 0.1 * 3 + 19])

    pieces = draft("art", "--stored", "--prompt", "Other", "--export", "out.json")

    assert [each["constants"]["price"] for each in pieces] == ["19.3", "", ""]
    assert "art/wren.png is left out" in cli.err
    assert json.loads(Path("out.json").read_text()) == pieces
    Path("art").rename("moved")
    assert (len(draft("art", "--stored")), len(draft("--stored")), len(upstream.calls)) == (3, 3, 3)


def test_a_picture_that_is_exported_again_keeps_its_card_and_sku(draft):
    draft("art/fox.png")
    Path("art/fox.png").write_bytes(png(3, 80))

    (piece,) = draft("art/fox.png", Path("art/fox.png").absolute(), "--resume")

    assert (piece["resumed"], piece["constants"]["sku"], len(draft("--stored"))) == (
        False,
        "fox",
        1,
    )


def test_a_blank_picture_is_not_paid_for_or_promised_to_resume(draft, cli, upstream):
    (landscape() * 0 + 255).cast("uchar").write_to_file("art/fox.png")

    assert "blank" in draft("art/fox.png")[0]["error"]
    assert (upstream.calls, "--resume" in cli.err) == ([], False)


def test_a_long_wait_is_waited_out(draft, cli, upstream, monkeypatch):
    monkeypatch.setattr("cabida.pipeline.failover.MAX_PAUSES", 0)
    monkeypatch.setattr("cabida.pipeline.failover.MAX_RETRIES", 0)
    upstream.will(failure(503, headers={"retry-after": "1"}))
    began = time.monotonic()

    assert [each["status"] for each in draft("art")] == ["valid"] * 3
    assert ("wait, until" in cli.err, len(upstream.calls)) == (True, 4)
    assert time.monotonic() - began >= 1


def test_a_hung_call_does_not_hold_the_rest(draft, upstream, monkeypatch):
    monkeypatch.setattr("cabida.listings.pacing._HOSTED_PATIENCE", 0.1)
    write_config(Path(), deployments={"v": seeing(upstream)}, drafts={"timeout": 1.5})
    upstream.will(never)

    assert [each["status"] for each in draft("art")] == ["failed", "valid", "valid"]
    assert [each["file"] for each in draft("--stored")][-1] == "art/fox.png"


def test_a_sheet_reaches_its_pictures_however_they_are_named(draft, upstream):
    facts("file,set,price,Medium\nowl,Night,40,\nfox,Night,,\nhare,,12,Linocut\n")

    night, hare = draft("art/fox.png", "art/hare.png")

    assert (night["files"], hare["constants"]["price"]) == (["art/owl.png", "art/fox.png"], "12")
    for paths in (["art"], ["."], ["art/hare.png", Path("art/owl.png").absolute()]):
        assert [each["resumed"] for each in draft(*paths, "--resume")] == [True, True]
    assert len(upstream.calls) == 2


@pytest.mark.parametrize("again", [(), ("--prompt", "By hand")])
def test_resuming_without_the_sheet_pays_for_nothing_and_keeps_sets(draft, cli, upstream, again):
    Path("sheet.csv").write_text("file,set,Medium\nowl,Night,\nfox,Night,\nhare,,Linocut\n")
    draft("art", "--facts", "sheet.csv", "--prompt", "By hand")

    pieces = draft("art", "--resume", *again, "--export", "out.json")

    assert ([each["set"] for each in pieces], len(upstream.calls)) == (["Night", None], 2)
    assert json.loads(Path("out.json").read_text()) == pieces
    assert "2 of 2 drafted" in cli.err


def test_check_takes_the_block_of_any_profile_and_no_other(draft, cli):
    own_rules(cli, PRACTICAL_BLOCK="Only a file\nNothing is posted")
    facts("file,profile,ai\nhare,download,\nowl,download,yes\n")
    draft("art", "--export", "out.csv")

    cli("check", "etsy", "out.csv")
    assert cli.status == 0

    Path("out.csv").write_bytes(Path("out.csv").read_bytes().replace(b"Only a file", b"A file"))
    checked = cli("check", "etsy", "out.csv", "--json").results
    assert [each["status"] for each in checked] == ["valid", "invalid", "invalid"]


def test_a_placeholder_is_blamed_on_its_profile(draft, cli):
    own_rules(cli, price="6")
    facts("file,profile\nhare,download\n")
    Path("tool.csv").write_text("Title,Description,Price\n")

    draft("art", "--template", "tool.csv", "--export", "out.csv")

    assert "on the Rules page, under the profile download" in " ".join(cli.err.split())
