"""In Chromium, whatever is typed or ticked is saved, or is visibly not."""

import re
from contextlib import contextmanager
from datetime import date

import pytest
from playwright.sync_api import expect

from cabida.config.contract_files import SHIPPED
from tests.support.browser import tab
from tests.support.listings.drafts import (
    act,
    answer,
    edit,
    exported,
    never,
    png,
    save_own,
    settled,
    stock,
    told,
    upload,
)
from tests.support.listings.pages import box, card, picture
from tests.support.upstream import failure

NARROW = {"width": 375, "height": 700}


@pytest.fixture
def gateway(start):
    return start()


@contextmanager
def opened(browser, gateway, path="/drafts", **options):
    with tab(browser, gateway.url, refusals=(400, 404, 409, 502, "ERR_"), **options) as page:
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(path)
        yield page


def titles(gateway):
    return [each["output"]["title"] for each in exported(gateway)]


def choose(page, files):
    given = [{"name": name, "mimeType": "", "buffer": each} for name, each in files.items()]
    page.locator("[type=file]").set_input_files(given)


def saved(page, name):
    expect(card(page, name).locator(".saving")).to_have_text("Saved")


def test_back_gives_each_card_its_own_text_notes_and_tick(browser, gateway):
    stock(gateway, "First")
    with opened(browser, gateway) as page:
        upload(gateway, "new.png")
        box(page, "new.png").fill("Fox in snow")
        card(page, "new.png").get_by_label("Reviewed").check()
        card(page, "new.png").get_by_text("Notes for the model").click()
        box(page, "new.png", "Notes").fill("Woodblock")
        page.get_by_role("link", name="Rules", exact=True).click()
        page.go_back()

        expect(box(page, "p1.png")).to_have_value("First")
        expect(card(page, "p1.png").get_by_label("Reviewed")).not_to_be_checked()
        expect(card(page, "new.png").get_by_label("Reviewed")).to_be_checked()
        expect(card(page, "new.png")).to_contain_text("Notes for the model: Woodblock")
    assert titles(gateway) == ["First", "Fox in snow"]


def test_what_is_done_offline_is_saved_later_even_after_a_reload(browser, gateway):
    stock(gateway, "First", "Second")
    with opened(browser, gateway) as page:
        page.context.set_offline(True)
        box(page, "p1.png").fill("Typed offline")
        card(page, "p1.png").get_by_label("Reviewed").check()
        expect(card(page, "p1.png").locator(".saving")).to_contain_text("Not saved")
        page.context.set_offline(False)
        expect(page.locator("#summary")).to_contain_text("1 reviewed")

        page.route("**/edit", lambda route: route.abort())
        box(page, "p2.png").fill("Typed before a reload")
        card(page, "p2.png").get_by_label("Reviewed").check()
        page.reload()
        expect(box(page, "p2.png")).to_have_value("Typed before a reload")
        expect(card(page, "p2.png").locator(".saving")).to_contain_text("Not saved")
        page.unroute("**/edit")
        expect(page.locator("#summary")).to_contain_text("2 reviewed")
        saved(page, "p2.png")
    assert titles(gateway) == ["Typed offline", "Typed before a reload"]


def test_two_tabs_lose_neither_text(browser, gateway):
    stock(gateway, "First")
    with opened(browser, gateway, viewport=NARROW) as b, opened(browser, gateway) as a:
        box(b, "p1.png").press("End")
        box(a, "p1.png").fill("Title from tab A")
        expect(card(b, "p1.png")).to_contain_text("Title has been changed elsewhere")
        b.keyboard.type("!")
        expect(b.locator(".refusal blockquote")).to_have_text("Title from tab A")
        expect(box(b, "p1.png")).to_have_value("First!")
        assert titles(gateway) == ["Title from tab A"]
        assert b.evaluate("document.documentElement.scrollWidth") == NARROW["width"]
        picture(b, "clash")

        b.get_by_role("button", name="Keep mine").click()
        saved(b, "p1.png")
        assert titles(gateway) == ["First!"]
        b.get_by_text("Earlier versions (2)").click()
        b.get_by_text("Price and details").click()
        picture(b, "versions")
        b.get_by_role("button", name="Bring back").first.click()
        expect(box(b, "p1.png")).to_have_value("Title from tab A")


def test_a_card_stays_under_the_caret_and_its_text_outlives_it(browser, gateway, upstream):
    _, second, *_ = stock(gateway, *(f"Print {number}" for number in range(15)))
    with opened(browser, gateway) as page:
        box(page, "p1.png").fill("Mid")
        stock(gateway, "One more", first=16)
        expect(page.locator("#summary")).to_contain_text("16 pieces")
        page.keyboard.type("word")
        saved(page, "p1.png")
        assert titles(gateway)[0] == "Midword"
        box(page, "p2.png").click()
        expect(page.get_by_role("article")).to_have_count(16)

        page.context.set_offline(True)
        page.keyboard.type(" of mine")
        upstream.default = never
        act(gateway, second, "again")
        page.context.set_offline(False)
        expect(page.locator("#homeless textarea")).to_have_value("Print 1 of mine")


def test_the_tray_keeps_notes_and_takes_them_from_files(browser, gateway, upstream):
    with opened(browser, gateway) as page:
        choose(page, {"fox.png": png(), "owl.png": png(1)})
        page.get_by_label("Notes for fox.png").fill("Linocut")
        page.keyboard.press("Enter")
        expect(page.get_by_label("Notes for owl.png")).to_be_focused()
        expect(page.locator("#tray")).to_contain_text("not saved yet")
        page.reload()
        expect(page.locator("#kept-notes")).to_contain_text("fox.png: Linocut")
        sheet = b"file,Year,Price\nfox,2024,30\n"
        choose(page, {"fox.png": png(), "owl.png": png(1), "Fox.txt": b"Red", "all.csv": sheet})
        expect(page.locator("#facts")).to_contain_text("facts for 1 of these")
        picture(page, "facts")

        uploads = []
        upstream.will(never)
        page.route("**/drafts?*", lambda route: uploads.append(route))
        page.get_by_role("button", name="Draft these 2 pieces").click()
        while not uploads:
            page.wait_for_timeout(20)
        uploads[0].continue_()
        expect(card(page, "fox.png")).to_contain_text("Drafting")
        expect(page.locator("#tray")).to_contain_text("Keep this page open")
        expect(page.get_by_text("You can close this page")).to_be_hidden()
        uploads[1].continue_()
        expect(page.get_by_text("You can close this page")).to_be_visible()
    asked = upstream.calls[0].body["messages"][-1]["content"][1]["text"]
    assert asked.endswith("Linocut\nRed\nYear: 2024")
    assert exported(gateway)[0]["constants"]["price"] == "30"


def test_a_double_click_removes_one(browser, gateway):
    for name in "abc":
        upload(gateway, name, b"")

    def twice(button):
        button.hover()
        for _ in range(2):
            page.mouse.down()
            page.mouse.up()
            page.wait_for_timeout(150)

    with opened(browser, gateway) as page:
        twice(page.get_by_role("button", name="Remove").first)
        expect(page.locator("#summary")).to_contain_text("2 pieces")
        choose(page, dict.fromkeys("xyz", b"1"))
        twice(page.locator("#tray").get_by_role("button", name="Remove").first)
        expect(page.locator("#tray li")).to_have_count(2)
    assert len(settled(gateway)) == 2


def test_fixed_text_is_put_back_and_a_template_is_mapped(browser, gateway):
    (draft,) = stock(gateway, "Fox")
    edit(gateway, draft, "description", "All my own")
    save_own(gateway, PRACTICAL_BLOCK="Paper: matte")
    with opened(browser, gateway) as page:
        page.get_by_role("button", name="Put it back").click()
        expect(box(page, "p1.png", "Description")).to_have_value(re.compile("own\n\nPaper:"))
        page.get_by_role("link", name="Give its template").click()
        choose(page, {"tool.csv": b"Title,Who made it?,Price,V1 Option,Var Price\n"})
        page.get_by_role("button", name="Read it").click()
        page.get_by_label("Who made it?").fill("I did")
        page.reload()
        expect(page.get_by_text("Not saved yet")).to_be_visible()
        picture(page, "template")
        page.get_by_role("button", name="Save the columns").click()
        page.get_by_role("link", name="Go to the drafts").click()
        with page.expect_download() as download:
            page.get_by_role("link", name="Fill with all").click()
        assert download.value.path().read_text().splitlines()[1] == "Fox,I did,,,"


def test_the_rules_page_keeps_typed_text_and_clears_stale_rules(browser, start, tmp_path):
    (tmp_path / "shop.yaml").write_text(
        "verified_date: 2020-01-01\nsources: {help: gone.html}\n"
        "blocks: {PAPER: {field: title, text: Old}}\n"
        "title: {max_chars: {limit: 140, source: help}, forbidden_chars: [$]}\n"
    )
    gateway = start(contracts={"shop": "shop.yaml"})
    with opened(browser, gateway, "/rules") as page:
        block = page.get_by_label("Paper")
        block.fill("200 gsm matte")
        page.get_by_role("link", name="Drafts", exact=True).click()
        page.get_by_role("link", name="Confirm or correct").click()
        expect(block).to_have_value("200 gsm matte")
        page.get_by_role("button", name="Re-verify").click()
        expect(page.get_by_role("alert")).to_contain_text("No source could be used")
        expect(block).to_have_value("200 gsm matte")

        page.get_by_label("Still holds. Title: at most").check()
        page.get_by_label("Limit. Title: none").fill("$\n\n^")
        page.get_by_role("button", name="Confirm").click()
        expect(page.get_by_text('None of "$", "^"')).to_be_visible()
        expect(page.get_by_text("These rules are stale")).to_have_count(0)
        expect(page.get_by_text("Not saved yet")).to_have_count(1)
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_text("Saved. Every draft")).to_be_visible()
        expect(page.get_by_text("Not saved yet")).to_have_count(0)


def test_the_stale_rules_fit_a_narrow_screen(browser, gateway, monkeypatch):
    monkeypatch.setattr("cabida.listings.pages.rules.today", lambda: date(2027, 1, 25))
    with opened(browser, gateway, "/rules") as page:
        page.get_by_label("Still holds. Title: at most 140").check()
        page.get_by_label('Limit. Title: none of "$"').fill("$\n\n^")
        page.get_by_role("button", name="Confirm").click()
        expect(page.get_by_text("are dated today")).to_be_visible()
        expect(page.get_by_text("Not saved yet")).to_have_count(0)
        expect(page.locator("#stale")).to_contain_text("recorded-errors, has no address")
        picture(page, "stale")
        page.set_viewport_size(NARROW)
        assert page.evaluate("document.documentElement.scrollWidth") == NARROW["width"]
        picture(page, "stale-narrow", clip={"x": 0, "y": 0, "width": 375, "height": 1500})


def test_a_shop_is_reviewed_from_the_keyboard(browser, gateway, upstream):
    stock(gateway, "Heron $", *(f"Print {number}" for number in range(16)))
    upstream.will(answer(title="Short"))
    with opened(browser, gateway) as page:
        page.keyboard.type("jrje")
        page.keyboard.press("End")
        page.keyboard.press("Enter")
        page.keyboard.type("r")
        page.keyboard.press("Escape")
        page.keyboard.type("r")
        expect(page.locator("#summary")).to_contain_text("2 reviewed")
        assert titles(gateway)[-3:] == ["Print 13", "Print 14r", "Print 15"]

        card(page, "p15.png").get_by_role("button", name="Reword title").click()
        page.keyboard.type("Shorter")
        picture(page, "reword", clip={"x": 0, "y": 0, "width": 1280, "height": 2900})
        page.keyboard.press("Enter")
        expect(box(page, "p15.png")).to_have_value("Short")

        page.get_by_role("link", name="Show a compact list").click()
        page.wait_for_load_state()
        page.keyboard.type("jjjr")
        expect(page.locator("#summary")).to_contain_text("3 reviewed")
        picture(page, "list")
        page.set_viewport_size(NARROW)
        assert page.evaluate("document.documentElement.scrollWidth") == NARROW["width"]
        picture(page, "list-narrow", clip={"x": 0, "y": 0, "width": 375, "height": 1700})
        page.keyboard.type("/heron\n")
        expect(page.get_by_role("article")).to_have_count(1)
        page.get_by_role("link", name="p1.png").click()
        expect(box(page, "p1.png")).to_have_value("Heron $")


def test_a_set_goes_from_the_tray_to_one_card(browser, gateway, upstream, quickly):
    upstream.will(failure(400))
    with opened(browser, gateway) as page:
        for _ in range(2):
            choose(page, {"a.png": png(), "b.png": png(1), "c.png": png(2)})
        page.get_by_label("of the set named").fill("Hills")
        page.get_by_label("Sold as").select_option("download")
        page.get_by_label("Made with AI").check()
        picture(page, "set-tray")
        page.get_by_role("button", name="Draft these 3 pieces").click()
        page.get_by_role("button", name="Run all the failed again").click()
        expect(box(page, "Hills", "Description")).to_have_value(
            re.compile("download.*of AI.$", re.S)
        )
        expect(card(page, "Hills").locator("img")).to_have_count(3)
        choose(page, {"facts.csv": b"file,price\na,7\n"})
        expect(card(page, "Hills")).to_contain_text("Price and details: download · 7")
        picture(page, "set")
    assert [told(call)[1] for call in upstream.calls] == [3, 3]


def test_a_copy_is_compared_with_the_shipped_rules(browser, start, tmp_path):
    lines = (SHIPPED / "etsy.md").read_text(encoding="utf-8").splitlines(keepends=True)
    mine = tmp_path / "mine.md"
    mine.write_text("".join(line for line in lines if "has lyrics" not in line), encoding="utf-8")
    with opened(browser, start(contracts={"etsy": "mine.md"}), "/rules") as page:
        for button in ("Keep the rules as they are", "Apply these changes"):
            expect(page.get_by_text("1 thing that it lacks")).to_be_visible()
            picture(page, "own-rules", clip={"x": 0, "y": 0, "width": 1280, "height": 1100})
            page.get_by_role("button", name="Compare with the shipped").click()
            expect(page.locator(".diff .good")).to_contain_text("has lyrics")
            picture(page, "compare")
            page.get_by_role("button", name=button).click()
            expect(page.get_by_role("status").first).to_contain_text("Go to the drafts")
            assert not list(tmp_path.glob("*.proposal.json"))
        expect(page.locator("#stop-rules")).to_contain_text("has lyrics")
