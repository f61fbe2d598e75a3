"""What the console says of tool calls that were put right."""

from contextlib import closing

from playwright.sync_api import expect

from cabida.client.async_client import open_ledger
from cabida.config.loader import load_config
from cabida.store.records import Details
from tests.support.browser import tab
from tests.support.console.pages import PHONE, look
from tests.support.gateway import gateway
from tests.support.records import record, written
from tests.support.requests import smol


def test_calls_that_were_put_right_are_counted_on_each_page(browser, tmp_path, upstream):
    fixes = [Details(recovered=2, mended=1), Details(), Details(recovered=1, repaired=1)]
    with gateway(tmp_path, deployments={"local": smol(upstream)}) as served:
        ledger = open_ledger(load_config(served.config))
        with closing(ledger.database):
            ids = written(ledger, *(record(n, details=fix) for n, fix in enumerate(fixes)))
        for screen, options in (("wide", {}), ("phone", PHONE)):
            with tab(browser, served.url, **options) as page:
                page.goto("/")
                assert page.locator("#fixes td").all_inner_texts() == ["local", "3", "1", "1"]
                look(page, f"fixes-overview-{screen}")
                page.goto("/conversations?name=chat")
                expect(page.locator("#fixes")).to_contain_text("3 tool calls recovered, 1 mended")
                expect(page.locator("#turns .fix")).to_have_count(4)
                look(page, f"fixes-conversation-{screen}")
                page.goto(f"/requests/{ids[0]}")
                expect(page.locator("#facts")).to_contain_text("2 tool calls recovered, 1 mended")
                look(page, f"fixes-request-{screen}")
