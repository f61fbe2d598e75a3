"""pi, Qwen Code and Cline name no session, yet a run of theirs is one conversation."""

import pytest

from tests.support.requests import assistant, smol, system, tool, user

READ = [tool("read")]
CLINES_TOOLS = [tool(name) for name in ("read_files", "search_codebase", "fetch_web_content")]
QWEN, PI, UNNAMED = "QwenCode/0.24.4 (linux; x64)", "pi/1.11.0", "ai-sdk/openai-compatible"
AGENTS = {
    "pi": (PI, "You are in pi.", "You are a context summarization assistant. Your task", "Go."),
    "Qwen Code": (
        QWEN,
        "You are Qwen Code",
        "Summarise.",
        "Then, produce the <state_snapshot> XML.",
    ),
    "Cline": (
        UNNAMED,
        "You are Cline, an AI coding agent.",
        "Summarize the provided coding session into a concise continuation note with next steps.",
        "Go.",
    ),
}


@pytest.fixture
def gateway(serve, upstream):
    return serve(deployments={"local": smol(upstream)})


@pytest.mark.parametrize("agent", AGENTS)
def test_a_compaction_does_not_split_a_run_nor_join_two(agent, gateway):
    client, prompt, summariser, request = AGENTS[agent]
    here, there = (system(f"{prompt} The folder is {folder}.") for folder in ("a", "b"))
    after = [user("The summary."), assistant("Got it."), user("More.")]

    for messages, tools in [
        ([here, user("A task.")], READ),
        ([system(summariser), user(request)], []),
        ([there, user("Another task.")], READ),
        ([here, *after], READ),
        ([here, user("A new task.")], READ),
    ]:
        gateway.chat({"messages": messages, "tools": tools}, user_agent=client)

    records = gateway.records()
    names = [record.conversation for record in records]
    assert [names.index(name) for name in names] == [0, 0, 2, 0, 4]
    assert [record.details.kind for record in records] == ["main", "compaction", *["main"] * 3]
    assert {record.details.agent for record in records} == {agent}


@pytest.mark.parametrize(
    ("client", "prompt", "tools", "agent", "kind"),
    [
        (QWEN, "Generate a concise title.", [tool("respond_in_schema")], "Qwen Code", "title"),
        (QWEN, "Is this command safe?", [], "Qwen Code", "side"),
        (
            QWEN,
            "Important Rules:\n - You operate in non-interactive",
            READ,
            "Qwen Code",
            "subagent",
        ),
        (UNNAMED, "Look around.", CLINES_TOOLS, "Cline", "subagent"),
        (UNNAMED, "You are a pirate.", [*CLINES_TOOLS, tool("submit_and_exit")], "Cline", "main"),
        (UNNAMED, "Tell me about Cline.", CLINES_TOOLS[:1], None, "main"),
        ("pip/25.0", "You are a context summarization assistant.", [], None, "main"),
    ],
)
def test_the_part_that_a_request_plays_is_known(client, prompt, tools, agent, kind, gateway):
    gateway.chat({"messages": [system(prompt), user("Go.")], "tools": tools}, user_agent=client)

    details = gateway.records()[0].details
    assert (details.agent, details.kind) == (agent, kind)
