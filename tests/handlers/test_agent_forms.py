"""What coding agents send, in requests of our own making. tests/agents runs the real ones."""

import json

import pytest

from cabida import ConfigError
from tests.support.gateway import ask, cli, events
from tests.support.requests import assistant, smol, system, tool, tool_turn, user, words
from tests.support.upstream import Events, chunk, completion, failure

OBJECT = {"type": "object", "properties": {}}
GOALS = {
    "type": "namespace",
    "name": "goals",
    "description": "About goals.",
    "tools": [{"type": "function", "name": "get_goal", "parameters": OBJECT}],
}
PATCH = {
    "type": "custom",
    "name": "apply_patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": 'start: "PATCH"'},
}
SEARCH = {"type": "web_search"}
ONLY_FIRST = (
    "{% for m in messages %}{% if m.role == 'system' and not loop.first %}"
    "{{ raise_exception('System message must be at the beginning.') }}{% endif %}"
    "{{ m.content }}\n{% endfor %}"
)
CLAUDE = {"user-agent": "claude-cli/2.1.358", "x-claude-code-session-id": "s"}
CODEX = {"user-agent": "codex_exec/0.177.3", "session-id": "s"}
OPENCODE = {"user-agent": "opencode/1.19.5", "x-session-id": "s"}


def estimated(upstream, window=32_768, **settings):
    return smol(upstream, window, tokenizer="o200k_base", **settings)


@pytest.fixture
def gateway(serve, upstream):
    return serve(deployments={"local": estimated(upstream)})


def calling(name, arguments):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": arguments}}

    def answer(seen):
        if not seen.body.get("stream"):
            reply = completion(None, finish="tool_calls")
            reply["choices"][0]["message"]["tool_calls"] = [call]
            return reply
        delta = {"index": 0, "delta": {"tool_calls": [call | {"index": 0}]}}
        return Events([chunk(choices=[delta]), chunk(finish="tool_calls"), b"data: [DONE]\n\n"])

    return answer


def offered(seen):
    return [each.get("function", each)["name"] for each in seen.body.get("tools", ())]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("name", "arguments", "wanted"),
    [
        ("goals__get_goal", "{}", {"namespace": "goals", "name": "get_goal", "arguments": "{}"}),
        ("get_goal", "{}", {"namespace": "goals", "name": "get_goal", "arguments": "{}"}),
        ("apply_patch", '{"input": "A\\nB"}', {"type": "custom_tool_call", "input": "A\nB"}),
        ("apply_patch", '{"patch": "A"}', {"type": "custom_tool_call", "input": "A"}),
    ],
)
def test_flattened_tools_are_restored_in_the_reply_and_the_history(
    gateway, upstream, stream, name, arguments, wanted
):
    upstream.will(calling(name, arguments))
    client, asked = gateway.openai().responses, {"model": "local", "tools": [GOALS, PATCH]}

    if stream:
        with client.stream(input="Go", **asked) as events_:
            (done,) = [each.item for each in events_ if each.type == "response.output_item.done"]
    else:
        (done,) = client.create(input="Go", **asked).output
    item = done.to_dict()
    result = {"type": f"{item['type']}_output", "call_id": "c1", "output": "Done."}
    client.create(input=[user("Go"), item, result], **asked)

    assert wanted.items() <= item.items()
    assert offered(upstream.calls[0]) == ["goals__get_goal", "apply_patch"]
    assert "About goals." in str(upstream.calls[0].body) and "PATCH" in str(upstream.calls[0].body)
    _, called, answered = upstream.calls[1].body["messages"]
    function = called["tool_calls"][0]["function"]
    assert function["name"] in offered(upstream.calls[1])
    assert json.loads(function["arguments"]).get("input") == wanted.get("input")
    assert answered == {"role": "tool", "tool_call_id": "c1", "content": "Done."}


def test_a_flat_name_is_short_enough_for_any_provider(gateway, upstream):
    upstream.will(lambda seen: calling(offered(seen)[0], "{}"))
    long = GOALS | {"name": "mcp__" + "server" * 12}

    (call,) = gateway.openai().responses.create(model="local", input="Go", tools=[long]).output

    assert len(offered(upstream.calls[0])[0]) == 64
    assert (call.namespace, call.name) == (long["name"], "get_goal")


@pytest.mark.parametrize(
    ("fields", "status", "left"),
    [
        ({"tools": [SEARCH, GOALS], "tool_choice": "auto"}, 200, ["goals__get_goal"]),
        ({"tools": [SEARCH], "tool_choice": "auto"}, 200, []),
        ({"tools": [SEARCH, GOALS], "tool_choice": {"type": "web_search_preview"}}, 400, None),
        ({"tools": [SEARCH], "tool_choice": "required"}, 400, None),
        ({"tools": [{"type": "local_shell"}]}, 400, None),
    ],
)
def test_a_hosted_tool_is_dropped_unless_forced(gateway, upstream, fields, status, left):
    reply = gateway.http.post("/v1/responses", json={"input": "Go", **fields})

    assert reply.status_code == status
    assert [offered(each) for each in upstream.calls] == ([] if left is None else [left])
    if left is not None:
        assert "left out the hosted tool web_search" in reply.headers["x-cabida-changes"]
        assert ("tool_choice" in upstream.calls[0].body) == bool(left)


def test_a_hosted_tool_goes_to_the_candidate_that_has_it(serve, upstream, second_upstream):
    second_upstream.default = {"output": [], "status": "completed"}
    hosted = estimated(second_upstream, api="responses")
    gateway = serve(deployments={"local": estimated(upstream), "hosted": hosted})

    gateway.http.post("/v1/responses", json={"input": "Go", "tools": [SEARCH, GOALS, PATCH]})

    assert second_upstream.calls[0].body["tools"] == [SEARCH, GOALS, PATCH]


def deferred(name):
    return {"name": name, "input_schema": OBJECT, "defer_loading": True}


def test_deferred_tools_do_not_keep_a_request_from_a_free_model(serve, upstream, second_upstream):
    paid = estimated(second_upstream, api="messages", price={"input": 3, "output": 15})
    free = estimated(upstream, price={"input": 0, "output": 0})
    gateway = serve(deployments={"paid": paid, "free": free})
    call = {"type": "tool_use", "id": "c", "name": "ToolSearch", "input": {}}
    loaded = [{"type": "tool_reference", "tool_name": "Notebook"}]
    result = {"type": "tool_result", "tool_use_id": "c", "content": loaded}
    tools = [{"name": "ToolSearch", "input_schema": OBJECT}, deferred("Idle"), deferred("Notebook")]
    body = {"messages": [user("Go"), assistant([call]), user([result])], "tools": tools}

    reply = gateway.http.post("/v1/messages", json=body)

    assert reply.headers["x-cabida-changes"] == "left out the deferred tool Idle"
    assert offered(upstream.calls[0]) == ["ToolSearch", "Notebook"]
    assert "Notebook" in upstream.calls[0].body["messages"][-1]["content"]


def test_with_the_hosted_search_gone_every_deferred_tool_is_offered(gateway, upstream):
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}

    gateway.http.post("/v1/messages", json=ask(tools=[search, deferred("Notebook")]))

    assert offered(upstream.calls[0]) == ["Notebook"]


def refuses_a_late_system_message(seen):
    late = any(each["role"] in ("system", "developer") for each in seen.body["messages"][1:])
    return failure(400, "System message must be at the beginning.") if late else completion()


@pytest.mark.parametrize("template", [True, False])
@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
def test_a_late_system_message_reaches_the_model_and_moves_no_beginning(
    library, upstream, tmp_path, api, template
):
    (tmp_path / "first.jinja").write_text(ONLY_FIRST)
    known = smol(upstream, chat_template=str(tmp_path / "first.jinja"))
    gate = library(deployments={"local": known if template else estimated(upstream)})
    upstream.default = refuses_a_late_system_message
    history = [
        system("Rules"),
        user("Go"),
        system("Here"),
        assistant("Ok"),
        system("Now"),
        user("On"),
    ]

    results = [gate.run(history[:length], api=api) for length in (3, 6)]

    answered = [c.body["messages"] for c in upstream.calls if len(c.body["messages"]) in (2, 4)]
    first, second = answered
    assert first[0] == system("Rules") and second[:2] == first
    assert [each["role"] for each in second] == ["system", "user", "assistant", "user"]
    assert "Here" in second[1]["content"] and "Now" in second[3]["content"]
    assert all("moved system text" in each.changes[0] for each in results)


def test_a_late_system_message_does_not_move_claudes_beginning(library, upstream):
    upstream.default = {"type": "message", "content": [], "stop_reason": "end_turn"}
    gate = library(deployments={"claude": estimated(upstream, api="messages")})

    gate.run([system("Rules"), user("Go"), *tool_turn({"a": "Read."}), system("Now")])

    sent = upstream.calls[0].body
    assert sent["system"] == "Rules"
    assert [each["type"] for each in sent["messages"][-1]["content"]] == ["tool_result", "text"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("path", "key"), [("messages", "messages"), ("responses", "input")])
def test_each_translated_reply_has_an_id_of_its_own(gateway, path, key, stream):
    def reply_id():
        reply = gateway.http.post(f"/v1/{path}", json={key: [user("Hi")], "stream": stream})
        first = events(reply)[0] if stream else reply.json()
        return (first.get("message") or first.get("response") or first)["id"]

    assert len({reply_id(), reply_id(), "chatcmpl-1"}) == 3


def test_a_translated_stream_opens_with_our_count(serve, upstream):
    gateway = serve(deployments={"local": smol(upstream)})

    reply = gateway.http.post("/v1/messages", json=ask(words(477), stream=True))

    opening, *_, closing, _ = events(reply)
    assert opening["message"]["usage"]["input_tokens"] == closing["usage"]["input_tokens"] == 507


TOOLS = {"tools": [tool("read")]}
TITLE = {"messages": [system("You write a title."), user("Hi")]}
SUMMARY = {"messages": [system("You summarise."), user("All that")]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("main", "calls"),
    [
        (
            CLAUDE,
            {
                "title": ({}, TITLE),
                "subagent": ({"x-claude-code-agent-id": "a"}, ask("Look", **TOOLS)),
                "compaction": ({"x-claude-code-request-class": "compaction"}, SUMMARY | TOOLS),
                "side": ({"x-claude-code-request-class": "auxiliary"}, ask("Quota?")),
            },
        ),
        (
            CODEX,
            {
                "subagent": ({"x-openai-subagent": "collab_spawn"}, ask("Look", **TOOLS)),
                "title": ({"x-codex-turn-metadata": '{"thread_source":"thread_title"}'}, SUMMARY),
                "compaction": ({"x-codex-turn-metadata": '{"request_kind":"compaction"}'}, SUMMARY),
            },
        ),
        (
            OPENCODE,
            {
                "title": ({}, TITLE),
                "subagent": ({"x-session-id": "t", "x-parent-session-id": "s"}, ask("A", **TOOLS)),
                "compaction": ({}, SUMMARY),
            },
        ),
    ],
)
def test_one_session_is_one_conversation_with_each_call_named(gateway, tmp_path, main, calls):
    gateway.chat(ask(**TOOLS), **main)
    for headers, body in calls.values():
        gateway.chat(body, **main | headers)

    logged = cli("log", "--json", cwd=tmp_path).stdout

    assert {each.conversation for each in gateway.records()} == {"s"}
    assert [each.details.kind for each in gateway.records()] == ["main", *calls]
    assert all(f'"kind": "{kind}"' in logged for kind in calls)


def test_a_side_call_for_another_model_lands_on_the_route(serve, upstream, second_upstream):
    paid = estimated(second_upstream, model="claude-haiku-4-5")
    gateway = serve(
        deployments={"local": estimated(upstream), "claude-paid": paid},
        aliases={"claude-opus*": "claude-paid", "claude-*": "local"},
        catalogue=False,
    )

    def served_by(model):
        return gateway.chat(ask(model=model)).headers.get("x-cabida-deployment")

    assert [served_by("claude-haiku-4-5"), served_by("claude-new")] == ["local"] * 2
    assert [served_by("claude-paid"), served_by("claude-opus-9")] == ["claude-paid"] * 2
    assert gateway.chat(ask(model="gpt-4o")).status_code == 404


def test_an_alias_must_lead_somewhere(library, upstream):
    with pytest.raises(ConfigError, match=r"aliases.gpt-\* names no .* Did you mean 'local'"):
        library(deployments={"local": smol(upstream)}, aliases={"gpt-*": "locl"})


@pytest.mark.parametrize(
    ("rule", "left"),
    [
        ({"deny": ["Web*"]}, ["Read", "goals__get_goal", "apply_patch"]),
        ({"deny": "goals"}, ["Read", "WebFetch", "apply_patch"]),
        (
            {"allow": ["goals__*", "Read", "Web*"], "deny": ["WebFetch"]},
            ["Read", "goals__get_goal"],
        ),
        ({"allow": []}, []),
    ],
)
def test_a_route_sends_only_the_tools_that_it_allows(library, upstream, rule, left):
    routes = {"auto": {"deployments": ["local"], "tools": rule}}
    gate = library(deployments={"local": estimated(upstream)}, routes=routes)
    plain = [{"type": "function", "name": name} for name in ("Read", "WebFetch")]
    body = {"input": "Go", "tools": [*plain, GOALS, PATCH]}

    result = gate.run(body)

    assert offered(upstream.calls[0]) == left
    assert result.changes[0].startswith("left out the tool")
    assert result.verdict.input_tokens < gate.count(body, model="local").input_tokens


def test_a_denied_tool_cannot_be_forced(serve, upstream):
    routes = {"auto": {"deployments": ["local"], "tools": {"deny": ["rm"]}}}
    gateway = serve(deployments={"local": estimated(upstream)}, routes=routes)
    choice = {"type": "function", "function": {"name": "rm"}}

    reply = gateway.chat(ask(tools=[tool("rm"), tool("ls")], tool_choice=choice))

    assert (reply.status_code, upstream.calls) == (400, [])
    assert "leaves out the tool rm" in reply.text


def test_a_rejection_has_the_phrase_that_aider_knows(gateway):
    message = gateway.chat(ask(words(40_000))).json()["error"]["message"]

    assert message.startswith("prompt is too long: ")
    assert "This model's maximum context length is 32768 tokens." in message


@pytest.mark.parametrize("agent", [CLAUDE, CODEX, OPENCODE])
def test_an_agent_is_stopped_only_where_no_compaction_could_help(serve, upstream, agent):
    gateway = serve(deployments={"local": estimated(upstream, 2000)})
    heavy = ask(tools=[tool("small"), tool("big", words(3000))], max_tokens=32_000)

    stopped = gateway.chat(heavy, **agent)
    others = [gateway.chat(heavy), gateway.chat(heavy, x_session_id="s")]
    compactable = gateway.chat(ask(words(3000), **TOOLS), **agent)

    error = stopped.json()["error"]
    assert (stopped.status_code, error["code"]) == (400, "invalid_prompt")
    assert "the largest: big" in error["message"] and "window is" in error["message"]
    assert not any(each in stopped.text for each in ("too long", "context length", "exceed"))
    codes = {each.json()["error"]["code"] for each in (*others, compactable)}
    assert codes == {"context_length_exceeded"}


def test_codex_hears_that_it_must_stop_as_an_event(serve, upstream):
    gateway = serve(deployments={"local": estimated(upstream, 2000)})
    body = {"instructions": words(3000), "input": "Go", "stream": True}

    (failed,) = events(gateway.http.post("/v1/responses", json=body, headers=CODEX))

    assert failed["response"]["error"]["code"] == "invalid_prompt"
