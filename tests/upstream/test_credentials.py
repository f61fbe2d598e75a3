"""A deployment's `headers` and `api_key_command`, and the tokens that expire."""

import asyncio
import logging
import sys
import threading
import time
from datetime import date

import pytest
from aiohttp import web

from cabida import CabidaError, ConfigError
from cabida.config.loader import parse_config
from cabida.core.failure import UpstreamFailed
from cabida.upstream import credentials, key_command
from cabida.upstream.credentials import Credential, Token
from tests.support.gateway import ask, cli
from tests.support.replies import saying
from tests.support.requests import smol
from tests.support.upstream import Events, failure

MARK = "marked0secret"


def python(code):
    return [sys.executable, "-c", code]


def counting_command(folder):
    """Prints key-1, key-2 and so on."""
    tally = f"f = open({str(folder / 'tally')!r}, 'a'); f.write('.')"
    return python(f"{tally}; print(f'key-{{f.tell()}}')")


def test_headers_are_sent_and_a_caller_cannot_replace_or_add_to_them(serve, upstream, monkeypatch):
    monkeypatch.setenv("WORKSPACE", "ours")
    upstream.default = saying("Hello.")
    headers = {"Anthropic-Workspace-Id": "w-${WORKSPACE}", "anthropic-beta": "ours"}
    claude = {"engine": "anthropic", "base_url": upstream.url, "model": "claude-opus-5"}
    gateway = serve(deployments={"with": claude | {"headers": headers}, "without": claude})
    names = ("anthropic_workspace_id", "authorization", "x_api_key", "cookie")
    theirs = dict.fromkeys(names, "theirs") | {"anthropic_beta": "asked"}

    gateway.chat(ask(model="with"), **theirs)
    gateway.chat(ask(model="without"), **theirs)

    first, second = (call.headers for call in upstream.calls)
    assert (first["anthropic-workspace-id"], first["anthropic-beta"]) == ("w-ours", "ours")
    assert second["anthropic-beta"] == "asked" and "theirs" not in str([first, second])


def test_a_request_is_made_right_for_the_version_that_a_header_fixes(library, upstream):
    upstream.default = saying("Hello.")
    claude = {"engine": "anthropic", "base_url": upstream.url, "model": "claude-haiku-4-5"}
    version = {"anthropic-version": date(2026, 10, 21)}  # As YAML reads it without quotes.

    library(deployments={"d": claude | {"headers": version}}).run(ask(temperature=0.5))

    (seen,) = upstream.calls
    assert seen.headers["anthropic-version"] == "2026-10-21" and "temperature" not in seen.body


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"api_key_command": f"echo {MARK}"}, "must be a list"),
        ({"api_key_command": []}, "must be a list"),
        ({"api_key_command": ["a"], "api_key_env": "K"}, "beside api_key_env"),
        ({"api_key_command": ["a"], "headers": {"Authorization": MARK}}, "already carries"),
        ({"api_key_command": ["a"], "base_url": "http://lan.invalid"}, "plain http"),
        ({"headers": {"a": MARK}, "base_url": "localhost.invalid:80"}, "plain http"),
        ({"headers": {"a": f"{MARK}\nb: c"}}, "one line"),
        ({"headers": {f"a: {MARK}": None}}, "has a name with"),
        ({"headers": {"Host": MARK}}, "cannot set host"),
        ({"headers": [MARK]}, "must be a mapping"),
    ],
)
def test_a_wrong_setting_is_refused_and_not_quoted(settings, words):
    with pytest.raises(ConfigError, match=words) as caught:
        parse_config({"deployments": {"d": settings}}, None)

    assert MARK not in caught.value.message


@pytest.mark.parametrize(
    "settings",
    [
        {"api_key_env": "K", "base_url": "http://lan.invalid"},
        {"headers": {"a": MARK}, "base_url": "http://[::1]:9"},
        {"headers": {"a": MARK}, "base_url": "https://far.invalid"},
    ],
)
def test_what_is_safe_or_was_released_still_loads(settings):
    config = parse_config({"deployments": {"d": settings}}, None)

    assert "d" in config.deployments and MARK not in repr(config)


@pytest.mark.parametrize(("value", "words"), [(None, "which is not set"), ("a\nb", "one line")])
def test_a_headers_variable_is_needed_only_to_send(library, upstream, monkeypatch, value, words):
    if value:
        monkeypatch.setenv("TENANT", value)
    gate = library(deployments={"d": smol(upstream, headers={"x-tenant": "${TENANT}"})})

    assert gate.count(ask()).admitted
    with pytest.raises(ConfigError, match=f"x-tenant.*{words}"):
        gate.run(ask())


def test_a_commands_key_is_kept_and_replaced_once_after_a_401(library, upstream, tmp_path):
    gate = library(deployments={"d": smol(upstream, api_key_command=counting_command(tmp_path))})
    gate.run(ask())
    upstream.default = failure(401)

    with pytest.raises(CabidaError, match="authentication"):
        gate.run(ask())

    keys = [call.headers["authorization"] for call in upstream.calls]
    assert keys == ["Bearer key-1", "Bearer key-1", "Bearer key-2"]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (f"import sys; print('{MARK}'); sys.exit('{MARK}')", "ended with status 1"),
        (f"while True: print('{MARK}')", "printed more than"),
        (f"print('{MARK}'); print('more')", "not one word"),
        ("pass", "is empty"),
        (None, "could not be started"),
    ],
)
def test_a_failed_command_fails_over(serve, upstream, second_upstream, capfd, code, cause):
    command = python(code) if code else ["./no-such-program"]
    deployments = {
        "first": smol(upstream, api_key_command=command, priority=1),
        "second": smol(second_upstream),
    }
    routes = {"auto": {"deployments": list(deployments), "strategy": "priority"}}
    gateway = serve(deployments=deployments, routes=routes)

    routed, alone = gateway.chat(ask()), gateway.chat(ask(model="first"))

    outcomes = [each.outcome for each in gateway.records()[0].details.attempts]
    assert (routed.status_code, outcomes) == (200, ["authentication", "answered"])
    assert cause in alone.text and MARK not in alone.text + str(capfd.readouterr())
    assert upstream.calls == []


def test_a_command_may_leave_a_helper_running(tmp_path):
    wait = "import os, time\nwhile not os.path.exists('stop'): time.sleep(0.05)"
    parent = f"import subprocess; subprocess.Popen({python(wait)!r}); print('the-key')"

    try:
        assert key_command.run_key_command(python(parent), tmp_path).value == "the-key"
    finally:
        (tmp_path / "stop").touch()


def test_a_command_that_hangs_is_ended_with_its_children(monkeypatch):
    monkeypatch.setattr(key_command, "COMMAND_SECONDS", 0.5)
    parent = f"import subprocess; subprocess.run({python('import time; time.sleep(3600)')})"

    with pytest.raises(credentials.NoToken, match="did not finish"):
        key_command.run_key_command(python(parent), None)


def test_no_secret_follows_a_redirect(library, upstream, second_upstream):
    elsewhere = {"location": f"{second_upstream.url}/chat/completions"}
    upstream.default = lambda seen: web.Response(status=307, headers=elsewhere)
    secrets = {"api_key_command": python("print('key')"), "headers": {"a": "b"}}

    with pytest.raises(CabidaError, match="redirects elsewhere"):
        library(deployments={"d": smol(upstream, **secrets)}).run(ask())

    assert second_upstream.calls == second_upstream.other_calls == []


@pytest.mark.slow
@pytest.mark.parametrize("status", [400, 401])
def test_an_echoed_secret_is_shown_nowhere(serve, upstream, tmp_path, caplog, monkeypatch, status):
    def echo(seen):
        # The token is longer than a message may be, so only a part of it is kept.
        token, tenant = seen.headers["authorization"], seen.headers["x-tenant"].split("=")[1]
        error = {"message": f"Refused {tenant} and {token}", "code": token}
        streams = seen.body and seen.body.get("stream")
        return Events([{"error": error}]) if streams else failure(status, **error)

    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("TENANT", f"{MARK}-tenant")
    upstream.default = upstream.paths["/v1/models"] = echo
    secrets = {
        "api_key_command": python(f"print({MARK[:6]!r} + {MARK[6:] + '.'!r} + {MARK!r} * 150)"),
        "headers": {"x-tenant": "id=${TENANT}"},
    }
    gateway = serve(deployments={"d": smol(upstream, **secrets)}, capture_days=1)

    replies = [gateway.chat(ask(stream=stream)).text for stream in (False, True)]
    pages = ["/", "/models", "/requests", "/v1/models", "/metrics", "/health"]
    pages += [f"/requests/{record.id}" for record in gateway.records()]
    shown = [gateway.http.get(page).text for page in pages]
    printed = [cli(command, "--json", cwd=tmp_path) for command in ("doctor", "models", "log")]
    stored = [file.read_bytes().decode("latin-1") for file in tmp_path.glob("*.db*")]

    assert all("Refused [key] and Bearer [key]" in each for each in (*replies, printed[0].stdout))
    assert stored and MARK not in str([replies, shown, printed, stored, caplog.text])


class Issuer:
    """Issues token-1, token-2 and so on, each good for an hour, while its gate is open."""

    def __init__(self):
        self.fetches, self.gate, self.broken = 0, threading.Event(), False
        self.gate.set()

    def __call__(self):
        self.fetches += 1
        self.gate.wait()
        if self.broken:
            raise RuntimeError(MARK)
        return Token(f"token-{self.fetches}", time.time() + 3600)


async def test_requests_share_a_fetch_that_neither_blocks_the_loop_nor_ends_with_one_of_them():
    issuer = Issuer()
    issuer.gate.clear()
    credential = Credential(issuer, "issuer")
    leaving, *waiting = [asyncio.create_task(credential.token()) for _ in range(20)]
    await asyncio.sleep(0)
    leaving.cancel()
    issuer.gate.set()

    assert set(await asyncio.gather(*waiting)) == {"token-1"}
    for _ in range(3):
        credential.refused("token-1")
        assert await credential.token() == "token-2"


async def test_a_token_is_renewed_before_it_expires_and_nobody_waits(time_machine):
    time_machine.move_to(1_800_000_000)
    issuer = Issuer()
    credential = Credential(issuer, "issuer")
    await credential.token()
    time_machine.shift(3000)
    assert (await credential.token(), issuer.fetches) == ("token-1", 1)

    time_machine.shift(400)
    issuer.gate.clear()
    assert await credential.token() == "token-1"
    issuer.gate.set()
    while await credential.token() == "token-1":
        await asyncio.sleep(0.001)

    assert (await credential.token(), issuer.fetches) == ("token-2", 2)


async def test_an_expired_token_is_not_sent_and_a_failure_is_not_repeated_at_once(time_machine):
    time_machine.move_to(1_800_000_000)
    issuer = Issuer()
    credential = Credential(issuer, "issuer")
    await credential.token()
    issuer.broken = True
    time_machine.shift(3601)

    for _ in range(3):
        with pytest.raises(UpstreamFailed, match=r"credential: it raised RuntimeError\.$"):
            await credential.token()

    assert issuer.fetches == 2


async def test_a_library_that_hangs_is_given_up_on_and_tried_again(monkeypatch):
    monkeypatch.setattr(credentials, "FETCH_SECONDS", 0.01)
    monkeypatch.setattr(credentials, "RETRY_SECONDS", 0)
    hung = threading.Event()
    fetches = iter([hung.wait, Issuer()])
    credential = Credential(lambda: next(fetches)(), "issuer")

    with pytest.raises(UpstreamFailed, match="did not answer in time"):
        await credential.token()
    monkeypatch.setattr(credentials, "FETCH_SECONDS", 30)

    assert await credential.token() == "token-1"
    hung.set()
