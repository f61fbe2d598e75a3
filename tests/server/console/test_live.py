"""`/live` lists the requests in flight, and a conversation's page follows its turns."""

import json
import re
import socket
import time
from contextlib import ExitStack

import psutil
import pytest
import redis
from playwright.sync_api import expect

from tests.support.browser import tab
from tests.support.gateway import ask, gateway, gateway_process
from tests.support.processes import eventually
from tests.support.programs import valkey_server
from tests.support.slow_engine import PROPS, load_for, report
from tests.support.team import keys
from tests.support.upstream import Events, chunk, completion

READING = Events([report(600, total=2000, cache=200, time_ms=4000), 60])
WRITING = Events([chunk("Secret answer"), 0.05] * 1200)


@pytest.fixture
def local(upstream):
    upstream.paths["/props"] = PROPS
    return {"laptop": {"engine": "llama.cpp", "base_url": upstream.url}}


@pytest.fixture
def begin():
    """Send a request, and leave it in flight until its connection is closed."""

    def send(served, name, **fields):
        content = json.dumps(ask("Secret question", **{"stream": True} | fields)).encode()
        head = (
            "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n"
            f"x-cabida-conversation: {name}\r\ncontent-length: {len(content)}\r\n\r\n"
        )
        client = stack.enter_context(socket.create_connection(("127.0.0.1", served.port)))
        client.sendall(head.encode() + content)
        return client

    with ExitStack() as stack:
        yield send


def rows(served):
    found = re.findall(r'(?s)<tr id="request-\w+">(.*?)</tr>', served.http.get("/live").text)
    return [" ".join(re.sub(r"<[^>]+>", " ", row).split()) for row in found]


def shows(served, words):
    return eventually(lambda: next((row for row in rows(served) if words in row), None), 10)


def test_it_says_what_each_request_is_doing_and_nothing_of_its_text(serve, upstream, local, begin):
    upstream.will(READING, Events([60]), WRITING)
    served = serve(deployments=local)
    assert rows(served) == []

    first = begin(served, "<one>")
    reading = shows(served, "30%")
    begin(served, "two")
    shows(served, "two laptop queued")
    begin(served, "three")

    assert re.match(
        r"&lt;one&gt; laptop reading its prompt 30%, 1\d s left 100.0 10% 2,000", reading
    )
    eventually(lambda: re.search(r"writing ≈\d+ tokens \d+\.\d", shows(served, "three laptop")), 10)
    assert "Secret" not in served.http.get("/live").text
    first.close()
    eventually(lambda: len(rows(served)) == 2, 10)


def test_it_shows_a_model_that_is_loading(serve, upstream, local, begin):
    load_for(upstream, 60)
    served = serve(deployments=local)

    begin(served, "one")

    shows(served, "one laptop loading")


def test_it_shows_a_repair(serve, upstream, local, begin):
    schema = {"type": "object", "required": ["path"]}
    tool = {"type": "function", "function": {"name": "read", "parameters": schema}}
    bad = completion(None, finish="tool_calls")
    call = {"id": "c1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    bad["choices"][0]["message"]["tool_calls"] = [call]
    upstream.will(bad, Events([60]))
    served = serve(deployments=local)

    begin(served, "one", tools=[tool], stream=False)

    shows(served, "one laptop repairing")


def test_it_needs_an_admin_key(serve, local, secrets):
    served = serve(deployments=local, keys=keys())

    sent = ({}, {"x-api-key": "secret-a"}, {"x-api-key": "secret-ops"})
    assert [served.http.get("/live", headers=key).status_code for key in sent] == [401, 403, 200]


@pytest.mark.slow
def test_the_first_page_has_every_workers_requests_and_a_dead_ones_lapse(
    tmp_path, upstream, local, begin
):
    upstream.default = READING
    with gateway_process(tmp_path, "--workers", 2, deployments=local) as served:
        children = psutil.Process(served.process.pid).children()
        workers = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
        clients = []
        for number, worker in enumerate(workers):
            others = [other for other in workers if other is not worker]
            for other in others:
                other.suspend()
            clients.append(begin(served, f"on-{number}"))
            try:
                eventually(lambda: len(upstream.calls) == len(clients))
            finally:
                for other in others:
                    other.resume()

        assert [row.split()[0] for row in rows(served)] == ["on-0", "on-1"]
        workers[0].kill()
        served.http.headers["connection"] = "close"
        workers[0].wait(10)
        eventually(lambda: [row.split()[0] for row in rows(served)] == ["on-1"], 10)
        clients[1].close()


@pytest.mark.database
def test_replicas_write_their_requests_only_while_somebody_looks(
    tmp_path_factory, upstream, local, begin
):
    upstream.default = WRITING
    with valkey_server() as valkey, ExitStack() as stack:
        config = {"deployments": local, "redis": valkey.url}
        busy, idle = (
            stack.enter_context(gateway(tmp_path_factory.mktemp("replica"), **config))
            for _ in range(2)
        )
        store = stack.enter_context(redis.from_url(valkey.url))
        client = begin(busy, "elsewhere")
        eventually(lambda: upstream.calls)
        changes = store.info()["rdb_changes_since_last_save"]
        time.sleep(0.7)

        assert store.info()["rdb_changes_since_last_save"] == changes
        assert rows(idle)[0].startswith("elsewhere laptop writing")
        client.close()
        assert rows(idle) == []


@pytest.mark.browser
def test_the_pages_update_themselves(serve, upstream, local, begin, browser):
    served = serve(deployments=local)
    served.chat(ask(), x_cabida_conversation="one")
    upstream.will(READING)

    with tab(browser, served.url) as page:
        page.goto("/live")
        expect(page.locator(".lead")).to_contain_text("Nothing in flight")
        client = begin(served, "one")
        expect(page.locator("#live tbody")).to_contain_text("30%")
        page.get_by_role("link", name="one").click()
        expect(page.locator("#turns tbody tr")).to_have_count(1)
        with page.expect_response(lambda response: response.status == 204):
            page.get_by_role("link", name="Turn 1", exact=True).focus()
        client.close()
        expect(page.locator("#turns tbody tr")).to_have_count(2)
        expect(page.get_by_role("link", name="Turn 1", exact=True)).to_be_focused()
