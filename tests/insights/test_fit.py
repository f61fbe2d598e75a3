"""A fitted conversation, with an agent's other calls among its turns, wherever it is shown."""

import json
from dataclasses import dataclass
from itertools import pairwise
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from ruamel.yaml import YAML

from cabida import RequestRejected
from tests.support.browser import tab
from tests.support.console.pages import PHONE, look
from tests.support.console.prompt_cache import caching
from tests.support.console.story import CONVERSATION, TOOL, id_of
from tests.support.gateway import cli, gateway
from tests.support.requests import smol, system, tool, tool_turn, user, words
from tests.support.upstream import Scripted

pytestmark = pytest.mark.slow

PAGE = "/conversations?" + urlencode({"name": CONVERSATION})
RESULTS = [300] * 8 + [1500] + [300] * 13
BEFORE_ITS_LIMIT = 6


@dataclass
class Session:
    gateway: object
    main: list
    """The main thread's records."""
    others: dict
    steps: list
    """The ids of the turns whose prompt, as the upstream got it, did not extend the last one."""


def reading(sizes):
    results = ({f"call{n}": f"log{n} {words(size)}"} for n, size in enumerate(sizes))
    turns = (each for result in results for each in tool_turn(result, TOOL))
    return [system("Rules"), user("Why did the build fail?"), *turns]


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    routes = {"auto": {"deployments": ["local"], "fit": True}}
    folder, others, main, prompts = tmp_path_factory.mktemp("fit"), {}, [], []
    with (
        Scripted(caching()) as upstream,
        gateway(
            folder, deployments={"local": smol(upstream, 4100, tools=True)}, routes=routes
        ) as served,
    ):

        def send(messages, kind="main"):
            body = {"model": "auto", "messages": messages, "tools": [tool(TOOL)]}
            headers = {"x_claude_code_session_id": CONVERSATION}
            return id_of(served.chat(body, x_claude_code_request_class=kind, **headers))

        for turns in range(1, len(RESULTS) + 1):
            main.append(send(reading(RESULTS[:turns])))
            prompts.append(upstream.calls[-1].body["messages"])
            if turns == 3:
                others["title"] = send([system("Write a title."), user("Hello")], "auxiliary")
        others["subagent"] = send([user(words(3200))], "subagent")
        others["compaction"] = send([user(words(900))], "compaction")
        others["side call"] = send([user("Quota?")], "auxiliary")
        extended = (now[: len(before)] == before for before, now in pairwise(prompts))
        steps = [id for id, same in zip(main[1:], extended, strict=True) if not same]
        records = {each.id: each for each in served.records()}
        yield Session(served, [records[id] for id in main], others, steps)


@pytest.fixture
def run(session):
    return lambda *arguments: cli(*arguments, cwd=session.gateway.config.parent).stdout


def test_the_steps_are_the_turns_at_which_the_prompt_really_changed(run, session):
    growth = json.loads(run("why", CONVERSATION, "--json"))["growth"]

    stepped = [each["id"] for each in growth["turns"] if each["turn"] in growth["fit_steps"]]
    assert stepped == session.steps
    assert len(stepped) > 2


def test_growth_is_that_of_the_main_threads_history_as_it_came(run, session):
    growth = json.loads(run("why", CONVERSATION, "--json"))["growth"]

    main = [each for each in growth["turns"] if each["kind"] == "main"]
    assert [round(each["change"], -2) for each in main[1:]] == RESULTS[1:]
    assert main[-1]["history_tokens"] > 2 * 4000 > 2 * main[-1]["input_tokens"]
    assert main[-1]["reported_cached"] == session.main[-1].reported_cached > 0
    assert (growth["jump"], growth["turns_left"], growth["carries_on"]) == (10, None, True)
    assert {each["change"] for each in growth["turns"] if each not in main} == {None}


def test_why_puts_the_history_beside_what_the_model_got(run, session):
    last = session.main[-1]
    history, sent, cached = last.details.fit.history_tokens, last.input_tokens, last.reported_cached

    request, whole = (" ".join(run("why", each).split()) for each in (last.id, CONVERSATION))

    assert f"total {history:,} {sent:,}" in request
    assert f"Cache hits: {cached:,}" in request
    assert f"Fit cut it to {sent:,}, so it carries on." in whole
    assert whole.count(": fit shortened") + whole.count(": fit left out") == len(session.steps)
    assert "will fit" not in whole


def test_no_end_is_forecast_before_fit_has_had_to_act(run, session):
    early = session.main[BEFORE_ITS_LIMIT]

    said = run("why", early.id)

    assert early.details.fit is None
    assert "Its route has fit, so it will carry on past its limit." in said


def test_the_commands_say_what_each_call_was(run, session):
    rows = {line.split()[0]: line for line in run("log", "-n", 99).splitlines()}
    turns = run("why", CONVERSATION, "--turns", 99)

    assert "answered, fitted" in rows[session.main[-1].id]
    for kind, id in session.others.items():
        assert f"answered, {kind}" in rows[id]
        assert f"  {kind}" in turns
    assert "Kind: subagent\nAgent: Claude Code" in run("why", session.others["subagent"])


def test_the_conversations_page_shows_both_sizes_the_steps_and_the_cache(browser, session):
    last = session.main[-1]
    with tab(browser, session.gateway.url) as page:
        page.goto(PAGE)
        look(page, "fit-conversation")

        expect(page.locator(".finding")).to_contain_text(f"the result of {TOOL}")
        expect(page.locator(".finding")).to_contain_text("so it carries on")
        history, sent = page.locator(".chart").all()
        for chart, crosses in ((history, True), (sent, False)):
            expect(chart.locator("a")).to_have_count(len(RESULTS))
            top = chart.locator(".part-instruction").last.bounding_box()["y"]
            assert (top < chart.locator(".limit").first.bounding_box()["y"]) == crosses
        expect(sent.locator(".flag")).to_have_count(len(session.steps))
        hit = [each for each in session.main if each.reported_cached]
        expect(sent.locator(".level")).to_have_count(len(hit))
        links = page.locator("#steps a").evaluate_all("links => links.map(each => each.pathname)")
        assert links == [f"/requests/{each}" for each in reversed(session.steps)]
        assert set(page.locator("#turns .kind").all_inner_texts()) == session.others.keys()
        row = page.locator("#turns tr", has=page.locator(f"[href$='{last.id}']"))
        for figure in (last.details.fit.history_tokens, last.input_tokens, last.reported_cached):
            expect(row).to_contain_text(f"{figure:,}")


def test_a_requests_page_shows_its_fit_and_its_kind(browser, session):
    last = session.main[-1]
    with tab(browser, session.gateway.url) as page:
        page.goto(f"/requests/{last.id}")
        look(page, "fit-request")

        sizes = [f"{last.details.fit.history_tokens:,}", f"{last.input_tokens:,}"]
        assert page.locator("#fit strong").all_inner_texts() == sizes
        expect(page.locator("#fit")).to_contain_text(f"cache hits were {last.reported_cached:,}")
        for kind, id in session.others.items():
            page.goto(f"/requests/{id}")
            expect(page.locator(".lead .kind")).to_have_text(kind)


def test_the_lists_follow_the_main_thread_and_every_page_fits_a_phone(browser, session):
    last = session.main[-1]
    with tab(browser, session.gateway.url, **PHONE) as page:
        for number, path in enumerate(["/", PAGE, f"/requests/{last.id}", "/requests"]):
            assert page.goto(path).status == 200
            look(page, f"fit-phone-{number}")

        page.goto("/conversations")
        expect(page.locator("tbody tr")).to_contain_text("fit carries on")
        expect(page.locator("tbody tr")).to_contain_text(f"{last.input_tokens:,}")


@pytest.mark.parametrize("name", ["local", "a: b, [c]"])
def test_the_lines_that_a_rejection_offers_get_it_answered(serve, library, upstream, name):
    keys = {"deployments": {name: smol(upstream, 2000)}}
    served, body = serve(**keys), {"model": name, "messages": reading([500] * 6)}
    assert served.chat(body).status_code == 400

    (rejected,) = served.records()
    advice = next(each for each in rejected.details.suggestions if each.kind == "fit")
    result = library(**keys, **YAML(typ="safe").load(advice.setting)).run(body)

    assert (advice.kind, result.text) == ("fit", "Hello.")
    assert advice.setting in cli("why", rejected.id, cwd=served.config.parent).stdout


def test_a_route_is_offered_the_one_line_on_the_requests_page(browser, serve, upstream):
    routes = {"auto": {"deployments": ["local"]}}
    served = serve(deployments={"local": smol(upstream, 2000)}, routes=routes)
    rejected = id_of(served.chat({"messages": reading([500] * 6)}))

    with tab(browser, served.url) as page:
        page.goto(f"/requests/{rejected}")
        look(page, "fit-advice")

        expect(page.locator("#advice pre")).to_have_text("fit: true")
        expect(page.locator("#advice")).to_contain_text("route auto")


@pytest.mark.parametrize(
    "messages",
    [
        [system(words(2500)), *reading([500] * 6)[1:]],
        [*reading([500] * 6), user(words(2500))],
        [user(words(2500)), *reading([500] * 6)[2:], user("Go on.")],
    ],
    ids=["system prompt", "latest message", "first message"],
)
def test_fit_is_not_offered_where_it_would_not_help(serve, library, upstream, messages):
    keys = {"deployments": {"local": smol(upstream, 2000)}}
    served = serve(**keys)
    served.chat({"messages": messages})

    assert "fit" not in [each.kind for each in served.records()[0].details.suggestions]
    with pytest.raises(RequestRejected):
        library(**keys, routes={"auto": {"deployments": ["local"], "fit": True}}).run(messages)


def test_a_rejection_despite_fit_names_what_could_not_be_cut(serve, upstream, tmp_path):
    routes = {"auto": {"deployments": ["local"], "fit": True}}
    served = serve(deployments={"local": smol(upstream, 2000)}, routes=routes)
    served.chat({"messages": [system(words(2500)), *reading([900] * 6)[1:]]})

    explained = json.loads(cli("why", "--json", cwd=tmp_path).stdout)

    growth = explained["growth"]
    assert growth["cause"].startswith("The largest part that fit leaves is the system prompt")
    assert (growth["carries_on"], growth["turns_left"], growth["fit_steps"]) == (False, 0, [])
    assert "even after fit" in cli("why", cwd=tmp_path).stdout
