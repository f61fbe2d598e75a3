"""The workbench in Chromium."""

import json
import threading

from aiohttp import web
from playwright.sync_api import expect

from tests.support.browser import tab
from tests.support.listings.artwork import landscape
from tests.support.listings.drafts import (
    answer,
    exported,
    never,
    once,
    png,
    seeing,
    settled,
    upload,
)
from tests.support.listings.pages import card, picture
from tests.support.upstream import completion

TAGS = (
    "sunset wall art, mid century print, boho landscape, terracotta sun, rolling hills, "
    "sage green decor, minimalist poster, earth tone art, living room print, abstract nature, "
    "calm bedroom art, retro sun print, housewarming gift"
)
DUSK = {
    "title": "Terracotta Sun over Green Hills, Mid Century Landscape Print, Minimalist Wall Art",
    "tags": TAGS.split(", "),
    "description": "A low terracotta sun hangs over three soft hills in sand, sage and pine. It "
    "suits a quiet bedroom or a reading corner.\n\n[[PRACTICAL_BLOCK]]",
    "alt_text": "An orange sun in a cream sky above three rolling hills in tan and green.",
}
MOON_TAGS = (
    "8.5x11 print, full moon print, night sky art, navy wall decor, blue hills, lunar poster, "
    "nursery night art, calm bedroom art, minimalist poster, moon gift, indigo landscape, "
    "celestial decor, moonrise"
)
MOON = {
    "title": "Full Moon over Blue Hills.",
    "tags": MOON_TAGS.split(", "),
    "description": "A pale moon rises over indigo hills.\n\n[[PRACTICAL_BLOCK]]",
    "alt_text": "A full moon in a navy sky above dark hills.",
}
BLOCK = "Paper: 310 gsm cotton rag\nPrinting: pigment inks\nShipping: sent flat within three days"
MARKUP = "</textarea><img src=x><b>bold"


def drop(page, files):
    transfer = page.evaluate_handle(
        """(files) => {
            const transfer = new DataTransfer();
            for (const [name, bytes] of files)
                transfer.items.add(new File([new Uint8Array(bytes)], name));
            return transfer;
        }""",
        [[name, list(content)] for name, content in files.items()],
    )
    page.dispatch_event(".dropzone", "drop", {"dataTransfer": transfer})


def test_from_dropped_files_to_cards_edits_and_an_export(browser, serve, upstream):
    wrong = answer(**MOON)
    stop = answer(stop_reason="The figure looks like a protected cartoon character.")
    first = answer(**DUSK | {"tags": ["mid century modern landscape", *DUSK["tags"][1:]]})
    upstream.will(stop, wrong, wrong, first, answer(**DUSK))
    gateway = serve(deployments={"v": seeing(upstream)})
    options = {"permissions": ["clipboard-read", "clipboard-write"]}
    with tab(browser, gateway.url, **options) as page:
        page.goto("/drafts")
        page.get_by_role("link", name="Write yours").click()
        picture(page, "rules")
        page.get_by_label("Practical block").fill(BLOCK)
        page.get_by_label("Price").fill("24.00")
        page.get_by_label("Sizes").fill("A5 = 18.00, A4 = 22.00")
        page.get_by_role("button", name="Save my own copy").click()
        page.get_by_role("link", name="Go to the drafts").click()
        page.wait_for_load_state()
        files = {"cut.png": png()[:900], "mouse.png": png(2), "moon.png": png(1), "dusk.png": png()}
        files["dusk.png"] = landscape(0, 2806, 3508).pngsave_buffer()
        drop(page, files)
        page.get_by_label("Notes for dusk.png").fill("Gouache")
        picture(page, "tray")
        page.get_by_role("button", name="Draft these 4 pieces").click()

        green, red = card(page, "dusk.png"), card(page, "moon.png")
        expect(green.locator(".verdict")).to_have_text("Passes")
        expect(green.locator(".chips li")).to_have_count(13)
        expect(green).to_contain_text("81 / 140 characters")
        assert "Gouache" in json.dumps(upstream.calls[-1].body)
        green.get_by_text("What the first attempt got wrong").click()
        expect(green.get_by_text("mid century modern landscape")).to_be_visible()
        expect(red.locator(".verdict")).to_have_text("2 errors")
        expect(red.locator(".chips .bad")).to_contain_text("Error: 8.5x11 print")
        expect(red.get_by_role("link", name="review the rules")).to_be_visible()
        expect(card(page, "mouse.png")).to_contain_text("protected cartoon character")
        expect(card(page, "mouse.png").locator(".field")).to_have_count(0)
        expect(card(page, "cut.png")).to_contain_text("incomplete or damaged")
        picture(page, "light")
        picture(page, "workbench", clip={"x": 0, "y": 0, "width": 1280, "height": 2220})
        page.emulate_media(color_scheme="dark")
        picture(page, "dark")
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        picture(page, "phone", clip={"x": 0, "y": 0, "width": 375, "height": 2000})

        title = red.get_by_role("textbox", name="Title")
        title.fill("Moon ")
        title.press_sequentially("over hills 🌙", delay=40)
        expect(red).to_contain_text("17 / 140 characters")
        expect(title).to_be_focused()
        title.fill("Moon over hills")
        red.get_by_role("textbox", name="Tags").fill(TAGS.replace(", ", " ,\n"))
        red.get_by_role("button", name="Copy tags").click()
        expect(red.get_by_text("Copied")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()") == TAGS
        expect(red.locator(".verdict")).to_have_text("Passes")
        red.get_by_label("Reviewed").check()
        expect(page.locator("#summary")).to_contain_text("1 reviewed")
        page.reload()
        expect(title).to_have_value("Moon over hills")
        with page.expect_download() as download:
            page.get_by_role("link", name="Export CSV").click()
        assert '"moon.png","valid","yes"' in download.value.path().read_text()


def test_a_draft_times_out_is_cancelled_and_runs_again(browser, serve, upstream):
    go = threading.Event()
    upstream.will(never, never, once(go, answer(title=MARKUP)), answer(title=MARKUP))
    gateway = serve(deployments={"v": seeing(upstream)}, drafts={"timeout": 3})
    with tab(browser, gateway.url) as page:
        page.goto("/drafts")
        chosen = {"name": "<i>a.png", "mimeType": "image/png", "buffer": png()}
        page.locator("[type=file]").set_input_files(chosen)
        page.keyboard.press("Enter")
        piece = card(page, "<i>a.png")
        expect(piece).to_contain_text("did not finish within 3 s")
        piece.get_by_role("button", name="Run again").click()
        while len(upstream.calls) < 2:
            page.wait_for_timeout(20)
        piece.get_by_role("button", name="Cancel").click()
        expect(piece.locator(".verdict")).to_have_text("Cancelled")
        go.set()
        piece.get_by_role("button", name="Run again").click()
        expect(piece.get_by_role("textbox", name="Title")).to_have_value(MARKUP)
        expect(piece.locator("b, i")).to_have_count(0)
        page.on("dialog", lambda dialog: dialog.accept())
        piece.get_by_role("button", name="Remove").click()
        expect(page.get_by_text("No drafts yet")).to_be_visible()
    assert exported(gateway) == []


def test_stale_rules_change_only_once_their_diff_is_confirmed(browser, serve, upstream, tmp_path):
    said = "Titles can have up to 12 characters."
    rules = tmp_path / "shop.yaml"
    rules.write_text(
        f'verified_date: 2020-01-01\nsources: ["{upstream.url}/help"]\ntitle:\n  max_chars: 140\n'
    )
    before = rules.read_text()
    upstream.paths["/v1/help"] = lambda seen: web.Response(text=said)
    upstream.will(completion('{"title": "Thirteen long"}'))
    finding = {"rule": 1, "quotation": said, "limit": 12}
    upstream.default = completion(json.dumps({"findings": [finding]}))
    gateway = serve(deployments={"v": seeing(upstream)}, contracts={"shop": "shop.yaml"})
    upload(gateway, contract="shop")
    assert settled(gateway, "shop")[0]["status"] == "valid"
    with tab(browser, gateway.url) as page:
        page.goto("/drafts")
        page.get_by_role("link", name="Re-verify them").click()
        page.get_by_role("button", name="Re-verify").click()
        expect(page.locator(".diff .good").last).to_have_text("+  max_chars: 12")
        picture(page, "diff")
        assert gateway.http.post("/rules/apply", data={"seal": "another"}).status_code == 409
        assert rules.read_text() == before
        page.get_by_role("button", name="Apply these changes").click()
        expect(page.get_by_text("At most 12 characters")).to_be_visible()
        expect(page.get_by_text("These rules are stale")).to_have_count(0)
    assert exported(gateway, "shop")[0]["status"] == "invalid"
