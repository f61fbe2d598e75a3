"""The workbench in Firefox, which refills forms on a reload and keeps pages for Back."""

import os
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from tests.support.firefox import firefox
from tests.support.listings.drafts import exported, give_template, png, settled, stock
from tests.support.processes import eventually

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def launched():
    with firefox() as driver:
        yield driver


class Tab:
    def __init__(self, driver, url):
        driver.switch_to.new_window("tab")
        self.driver, self.handle = driver, driver.current_window_handle
        driver.get(url)

    def front(self):
        self.driver.switch_to.window(self.handle)

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def click(self, text):
        named = f"//*[self::a or self::button][normalize-space()='{text}']"
        self.driver.find_element(By.XPATH, named).click()

    def title(self, draft):
        return self.find(f"#field-{draft}-title")

    def shows(self, text):
        eventually(
            lambda: text in (self.driver.execute_script("return document.body?.innerText") or "")
        )

    def offline(self, lost):
        self.driver.emulation.set_network_conditions(offline=lost, contexts=[self.handle])


@pytest.fixture
def gateway(start):
    return start()


@pytest.fixture
def new_tab(launched, gateway):
    first = launched.current_window_handle
    yield lambda path="/drafts": Tab(launched, gateway.url + path)
    for handle in set(launched.window_handles) - {first}:
        launched.switch_to.window(handle)
        launched.close()
    launched.switch_to.window(first)


def titles(gateway):
    return [each["output"]["title"] for each in exported(gateway)]


@pytest.mark.parametrize("way", ["back", "refresh"])
def test_a_card_keeps_its_own_text_and_tick(new_tab, gateway, way):
    (first,) = stock(gateway, "First")
    tab = new_tab()
    (second,) = stock(gateway, "Fox")
    tab.title(second).send_keys(Keys.END, " in snow")
    tab.find(f"[name=reviewed-{second}]").click()
    tab.shows("1 reviewed")
    if way == "back":
        tab.click("Rules")
        tab.shows("Stop rules")
    getattr(tab.driver, way)()

    assert [tab.title(each).get_property("value") for each in (first, second)] == [
        "First",
        "Fox in snow",
    ]
    assert [tab.find(f"[name=reviewed-{each}]").is_selected() for each in (first, second)] == [
        False,
        True,
    ]
    tab.title(first).send_keys(Keys.END, "x")
    eventually(lambda: titles(gateway) == ["Firstx", "Fox in snow"])


def test_two_tabs_lose_neither_text(new_tab, gateway):
    (draft,) = stock(gateway, "First")
    b = new_tab()
    b.title(draft).send_keys(Keys.END)
    new_tab().title(draft).send_keys(Keys.END, " from A")
    eventually(lambda: titles(gateway) == ["First from A"])
    b.front()
    b.title(draft).send_keys("!")

    b.shows("The saved text is")
    assert b.title(draft).get_property("value") == "First!"
    b.click("Use the saved text")
    assert [b.title(draft).get_property("value")] == titles(gateway) == ["First from A"]


def test_what_is_done_offline_is_saved_later(new_tab, gateway):
    (draft,) = stock(gateway, "First")
    tab = new_tab()
    tab.offline(True)
    tab.title(draft).send_keys(Keys.END, " offline")
    tab.find("[data-action=review]").click()
    tab.shows("Not saved")
    assert titles(gateway) == ["First"]
    tab.offline(False)

    tab.shows("1 reviewed")
    assert titles(gateway) == ["First offline"]


def test_a_piece_goes_from_the_tray_to_a_card_on_a_narrow_screen(
    new_tab, gateway, tmp_path, upstream
):
    (tmp_path / "fox.png").write_bytes(png())
    (tmp_path / "fox.txt").write_text("Woodblock")
    give_template(gateway, "Title,Who made it?")
    tab = new_tab("/rules")
    tab.driver.browsing_context.set_viewport(
        context=tab.handle, viewport={"width": 375, "height": 1400}
    )
    tab.find("[name=price]").send_keys("24.00")
    tab.click("Drafts")
    tab.find("[type=file]").send_keys(f"{tmp_path}/fox.png\n{tmp_path}/fox.txt")
    tab.click("Draft this piece")
    tab.shows("Passes")

    assert len(settled(gateway)) == 1
    assert "Woodblock" in str(upstream.calls[0].body)
    for path in ("drafts", "drafts/template", "rules"):
        tab.driver.get(f"{gateway.url}/{path}")
        assert tab.driver.execute_script("return document.documentElement.scrollWidth") <= 375
        if folder := os.environ.get("CABIDA_SCREENSHOTS"):
            tab.driver.save_screenshot(Path(folder, f"firefox-{Path(path).name}.png"))
    assert tab.find("[name=price]").get_property("value") == "24.00"


def test_a_list_is_searched_and_reviewed_from_the_keyboard(new_tab, gateway):
    stock(gateway, "Heron", "Wren", "Grey heron")
    tab = new_tab("/drafts?view=list")
    tab.find("h1").click()  # A new tab has its caret in the address bar.
    ActionChains(tab.driver).send_keys("/heron", Keys.ENTER).perform()
    tab.shows("2 pieces found")
    eventually(lambda: tab.driver.execute_script("return document.readyState") == "complete")
    ActionChains(tab.driver).send_keys("jjr").perform()

    tab.shows("1 reviewed")
    assert [each["reviewed"] for each in exported(gateway)] == [True, False, False]
    if folder := os.environ.get("CABIDA_SCREENSHOTS"):
        tab.driver.save_screenshot(Path(folder, "firefox-list.png"))
