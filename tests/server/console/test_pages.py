"""Every page in a real browser."""

import json
import sqlite3
from contextlib import closing
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.support.browser import tab
from tests.support.console.agent import Agent
from tests.support.console.pages import PHONE, look
from tests.support.console.story import CONVERSATION, MODEL, TOOL, WIDE, converse
from tests.support.gateway import ask, gateway_process
from tests.support.needs import ROOT
from tests.support.requests import smol, user, words

ONE_CONVERSATION = "/conversations?" + urlencode({"name": CONVERSATION})


@pytest.fixture
def page(browser, told):
    with tab(browser, told[0].url, refusals=(400, 404)) as opened:
        yield opened


def test_the_overview_names_the_cause_and_leads_to_the_conversation(page):
    page.goto("/")

    expect(page.locator(".finding")).to_contain_text("Turn 3 added")
    expect(page.locator(".finding")).to_contain_text(f"the result of {TOOL}")
    assert page.locator(".tiles dd").all_inner_texts()[:4] == ["5", "2", "2", "0"]
    expect(page.locator("#advice")).to_contain_text(f"shorten the tool result of {TOOL!r}")
    look(page, "overview")
    page.locator(".finding a").focus()
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text(CONVERSATION)


def test_a_cause_leads_to_its_requests(page, told):
    page.goto("/?span=1h")
    page.get_by_role("link", name="too long, mostly tool results").click()

    expect(page.locator("#found tbody tr")).to_have_count(1)
    page.locator("#found tbody a").first.click()
    expect(page.locator("h1")).to_contain_text(told[1].turns[-1])
    expect(page.locator(".finding")).to_contain_text("too many for small")
    expect(page.locator("#candidates")).to_contain_text("ruled out")
    look(page, "request-rejected")


def test_a_conversation_is_stacked_against_its_limit(page, told):
    page.goto("/conversations")
    expect(page.locator("tbody tr")).to_have_count(4)
    look(page, "conversations")
    page.get_by_role("link", name=CONVERSATION).click()

    expect(page.locator(".chart .limit-label")).to_have_text("input limit 1,900")
    expect(page.locator("#turns .largest")).to_contain_text("Turn 3")
    limit = page.locator(".chart line.limit").first.bounding_box()["y"]
    tops = [each.bounding_box()["y"] for each in page.locator(".chart .part-tool_results").all()]
    assert [top < limit for top in tops] == [False, False, False, False, True]
    look(page, "conversation")
    page.locator(".chart a").nth(2).click()
    expect(page.locator("h1")).to_contain_text(told[1].turns[2])


def test_a_request_shows_its_candidates_attempts_counts_and_findings(page, told):
    story = told[1]
    page.goto(f"/requests/{story.rerouted}")
    expect(page.locator(".headline")).to_have_text(
        f"Rerouted to and answered by {WIDE}, as {MODEL}."
    )
    expect(page.locator("#facts")).to_contain_text("Counted 2,530; the upstream reported 2,600")
    assert page.locator("#candidates .badge").all_inner_texts() == ["answered", "ruled out"]
    look(page, "request-rerouted")

    page.goto(f"/requests/{story.failed_over}")
    expect(page.locator("#attempts tbody tr").first).to_contain_text(
        "overloaded or broke down (503)"
    )
    look(page, "request-failed-over")

    page.goto(f"/requests/{story.repaired}")
    expect(page.locator("#findings")).to_contain_text("max_chars")
    expect(page.locator("#attempts")).to_contain_text("a repair")
    look(page, "request-repaired")


def test_the_list_is_filtered_and_a_bad_filter_keeps_the_form(page):
    page.goto("/requests")
    expect(page.locator("#found tbody tr")).to_have_count(9)
    look(page, "requests")

    page.get_by_label("Conversation").fill(CONVERSATION)
    page.get_by_label("Status").select_option("answered")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("#found tbody tr")).to_have_count(4)

    page.get_by_label("Since").fill("last Tuesday")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("is not a time")
    expect(page.get_by_label("Conversation")).to_have_value(CONVERSATION)


def test_models_shows_three_windows_the_curve_and_drift(page):
    page.goto("/models")

    small, wide = page.locator(".model").all()
    assert wide.locator(".windows strong").all_inner_texts() == ["32,000", "16,000", "4,000"]
    expect(wide.locator("circle")).to_have_count(6)
    expect(wide).to_contain_text("typically +2.8%")
    expect(small).to_contain_text("unmeasured")
    look(page, "models")


def test_the_inspector_judges_by_the_route_and_sends_nothing(page, told):
    gateway, _, upstream = told
    before = (len(upstream.calls), len(upstream.other_calls), len(gateway.records()))
    pasted = json.dumps(ask(f"</textarea><b>{words(2500)}"), indent=1)
    page.goto("/inspector")
    page.get_by_label("Request body").fill(pasted)
    page.get_by_role("button", name="Inspect").click()

    assert page.locator("#candidates .badge").all_inner_texts() == ["chosen", "ruled out"]
    expect(page.get_by_label("Request body")).to_have_value(pasted)
    assert (len(upstream.calls), len(upstream.other_calls), len(gateway.records())) == before
    look(page, "inspector")

    page.get_by_label("Request body").fill("{oops")
    page.get_by_role("button", name="Inspect").click()
    expect(page.get_by_role("alert")).to_contain_text("not valid JSON")
    expect(page.get_by_label("Request body")).to_have_value("{oops")


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("/requests/nothing%00", "has no request"),
        ("/conversations?name=%3Cb%3Enobody", "no conversation named '<b>nobody'"),
        ("/?span=year", "must be one of"),
    ],
)
def test_what_does_not_exist_is_said_plainly(page, path, said):
    page.goto(path)

    expect(page.get_by_role("alert")).to_contain_text(said)


def test_every_page_fits_a_phone_in_the_dark(browser, told):
    paths = ["/", "/conversations", ONE_CONVERSATION, "/requests", "/models", "/inspector"]
    with tab(browser, told[0].url, **PHONE) as page:
        for number, path in enumerate([*paths, f"/requests/{told[1].turns[-1]}"]):
            assert page.goto(path).status == 200
            look(page, f"phone-{number}")


def test_a_browser_that_gave_a_team_key_is_asked_again(browser, serve, monkeypatch):
    monkeypatch.setenv("TEAM", "team-secret")
    monkeypatch.setenv("ADMIN", "admin-secret")
    keys = {"team": {"key_env": "TEAM"}, "boss": {"key_env": "ADMIN", "admin": True}}
    gateway, offered = serve(keys=keys), ["team-secret", "admin-secret"]
    refused = gateway.http.get("/drafts", auth=("", "team-secret"))
    assert (refused.status_code, "Basic" in refused.headers["www-authenticate"]) == (401, True)
    assert "An admin key is needed" in refused.text and "is not an admin key" in refused.text
    assert gateway.http.get("/", headers={"x-api-key": "team-secret"}).status_code == 403

    with tab(browser, gateway.url, refusals=(401,)) as page:
        # Each challenge is one showing of the browser's own dialogue.
        session = page.context.new_cdp_session(page)

        def answer(event):
            given = {"response": "ProvideCredentials", "username": "me", "password": offered.pop(0)}
            reply = {"requestId": event["requestId"], "authChallengeResponse": given}
            session.send("Fetch.continueWithAuth", reply)

        session.on("Fetch.authRequired", answer)
        session.on(
            "Fetch.requestPaused",
            lambda event: session.send("Fetch.continueRequest", {"requestId": event["requestId"]}),
        )
        session.send("Fetch.enable", {"handleAuthRequests": True})
        page.goto("/")

        expect(page.locator("h1")).to_have_text("Overview")
        assert offered == []


def test_two_workers_on_postgresql_show_the_same_cause(browser, postgres, upstream, tmp_path):
    price = {"input": 3, "output": 15, "cached_input": 0.3}
    deployments = {"small": smol(upstream, 9000, price=price), "large": smol(upstream, 32_000)}
    keys = {"ledger": postgres.database(), "deployments": deployments}
    with gateway_process(tmp_path, "--workers", 2, **keys) as gateway:
        gateway.http.headers["connection"] = "close"  # So that either worker may take a turn.
        agent = Agent(gateway, model="small")
        for size, name in ((300, "ls"), (5000, "old_dump"), (700, "grep"), (400, "read_file")):
            agent.turn(size, name)
        agent.send([user("Write a title.")])
        agent.messages[5] = agent.messages[5] | {"content": "[cleared]"}
        for size, name in ((600, "grep"), (3800, "query"), (1500, "fetch"), (2900, "run_tests")):
            agent.turn(size, name)
        agent.send()
        for screen, options in (("wide", {}), ("phone", PHONE)):
            with tab(browser, gateway.url, **options) as page:
                for name, path in (("overview", "/"), ("job", "/conversations?name=job")):
                    page.goto(path)
                    look(page, f"workers-{name}-{screen}")
                    expect(page.locator(".headline")).to_contain_text("Turn 7 added")

                expect(page.locator("#map tbody tr").first).to_contain_text("query")
                expect(page.locator("#map tbody a").first).to_have_text("turn 7")
                expect(page.locator("#cache")).to_contain_text("lost the result of old_dump")
                expect(page.locator("#advice .suggestion").first).to_contain_text("To save")
                marks = page.locator("#turns :is(.kind, .retry)").all_inner_texts()
                assert marks == ["retry", "side call"]
                page.goto("/models")
                assert page.locator(".state").all_inner_texts() == ["answering", "not called yet"]


def test_what_each_release_recorded_is_still_shown(browser, serve, tmp_path, monkeypatch):
    monkeypatch.setenv("A", "x" * 24)
    for release in (ROOT / "tests/store/releases").iterdir():
        path = tmp_path / f"{release.name}.db"
        with closing(sqlite3.connect(path)) as database:
            database.executescript((release / "ledger.sql").read_text(encoding="utf-8"))
        gateway = serve(ledger=f"sqlite:///{path}", keys={"a": {"key_env": "A", "admin": True}})
        records = gateway.records()
        assert records
        with tab(browser, gateway.url, extra_http_headers={"x-api-key": "x" * 24}) as page:
            for record in records:
                page.goto(f"/requests/{record.id}")
                expect(page.locator("h1")).to_contain_text(record.id)
            for name in {each.conversation for each in records} - {None}:
                page.goto("/conversations?" + urlencode({"name": name}))
                expect(page.locator("#turns tbody tr").first).to_be_visible()


def test_an_empty_gateway_says_what_to_do(browser, serve):
    said = {
        "/": "Point a client at",
        "/conversations": "No conversations yet",
        "/requests": "No requests yet",
        "/models": "No deployments are configured",
        "/inspector": "Paste a Chat Completions",
    }
    with tab(browser, serve().url, viewport={"width": 1000, "height": 420}) as page:
        for path, text in said.items():
            page.goto(path)
            expect(page.locator("main")).to_contain_text(text)
            look(page, f"empty-{path[1:]}")


def test_long_lists_are_paged_without_gaps(browser, serve, upstream):
    gateway = serve(deployments={"small": smol(upstream, 8000)})
    ids = converse(gateway, [40] * 30 + [900] + [40] * 34)
    name = gateway.records()[0].conversation
    with tab(browser, gateway.url) as page:
        for path, rows in (("/requests", "#found"), (f"/conversations?name={name}", "#turns")):
            page.goto(path)
            look(page, f"long-{rows[1:]}")
            links = page.locator(f"{rows} td:first-child a")
            seen = links.evaluate_all("links => links.map(each => each.pathname)")
            page.goto(page.locator("[rel=next]").get_attribute("href"))
            seen += links.evaluate_all("links => links.map(each => each.pathname)")

            assert list(dict.fromkeys(seen)) == [f"/requests/{each}" for each in reversed(ids)]
            expect(page.locator("[rel=next]")).to_have_count(0)
