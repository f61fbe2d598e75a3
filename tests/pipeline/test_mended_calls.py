"""Mending and rules for the tools that only one protocol has, through the gateway."""

import pytest

from cabida.core.events import reply_events
from cabida.wire.codecs import CODECS
from tests.support.gateway import cli, events
from tests.support.upstream import Events
from tests.support.weak_model import READ, WeakModel, call, hear, question, self_hosted

RULES = """contract_format: 2
tool_rules:
  shell: {commands: {type: array, items: {forbidden_pattern: '^rm '}}}
"""
both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def ask_responses(serve, upstream, tmp_path):
    (tmp_path / "guard.yaml").write_text(RULES)
    route = {"deployments": ["local"], "check_tools": "lenient", "contract": "guard"}
    served = serve(
        contracts={"guard": str(tmp_path / "guard.yaml")},
        deployments={"local": self_hosted(upstream, "responses")},
        routes={"auto": route},
    )

    def ask(tool, item, stream):
        whole = {"id": "resp_1", "status": "completed", "output": [item]}
        upstream.default = lambda _: stream_of(whole) if stream else whole
        return served.http.post("/v1/responses", json=question("responses", "auto", stream, [tool]))

    return ask


def stream_of(whole):
    codec = CODECS["responses"]
    writer = codec.writer({}, 1)
    return Events(list(filter(None, map(writer.write, reply_events(codec.parse_reply(whole))))))


@both_ways
@pytest.mark.parametrize(("command", "allowed"), [("ls notes", True), ("rm notes", False)])
def test_rules_bind_a_shell_call_on_a_lenient_route(ask_responses, command, allowed, stream):
    item = {"type": "shell_call", "id": "sh_1", "call_id": "c1", "action": {"commands": [command]}}

    reply = ask_responses({"type": "shell"}, item, stream)

    assert ('"shell_call"' in reply.text, "contract_failed" in reply.text) == (allowed, not allowed)


@both_ways
def test_a_mended_call_loses_the_namespace_that_the_model_made_up(ask_responses, stream):
    item = {"type": "function_call", "id": "fc_1", "call_id": "c1", "namespace": "functions"}
    item |= {"name": "read", "arguments": '{"path": "a", "limit": "5"}'}

    reply = ask_responses({"type": "function", "name": "read", "parameters": READ}, item, stream)

    (made,) = (events(reply)[-1]["response"] if stream else reply.json())["output"]
    assert (made["name"], made["arguments"]) == ("read", '{"path":"a","limit":5}')
    assert '"functions"' not in reply.text


def test_a_mended_call_is_counted_in_the_metrics_and_by_the_commands(serve, upstream):
    served = serve(deployments={"local": self_hosted(upstream)})
    WeakModel(upstream, call(path="a", limit="5"))

    assert hear(served, "chat", question("chat", "local")).calls[0][1]["limit"] == 5
    metrics = served.http.get("/metrics").text
    assert 'cabida_tool_call_fixes_total{deployment="local",fix="mended"} 1.0' in metrics
    log = cli("log", cwd=served.config.parent).stdout
    assert "mended" in log and "1 tool call mended" in cli("why", cwd=served.config.parent).stdout
