"""Real Ollama and llama.cpp take the efforts, reasoning, turns and tools that we send them."""

from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.gateway import ask
from tests.support.models.hollow_engines import set_ups
from tests.support.requests import assistant, tool, tool_turn, user, words
from tests.support.tool_lists import PYDANTIC, WRITTEN, define_all, real_schemas

pytestmark = [pytest.mark.engine, pytest.mark.recordings]


@pytest.fixture(scope="module")
def start():
    with set_ups() as start:
        yield start


@pytest.fixture
def gate_to(library, start):
    def open_gate(name):
        url, model = start(name)
        engine = "llama.cpp" if name == "ministral" else "ollama"
        return library(deployments={"d": {"engine": engine, "base_url": url, "model": model}})

    return open_gate


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("unthinking", ["left out the effort"] * 3),
        ("thinking", ["set the effort to low", None, "set the effort to high"]),
    ],
)
def test_ollama_takes_every_effort(gate_to, name, changes):
    gate = gate_to(name)

    for effort, change in zip(("minimal", "high", "xhigh"), changes, strict=True):
        for fields in ({"reasoning_effort": effort}, {"reasoning": {"effort": effort}}):
            result = gate.run(ask(max_tokens=2, **fields))
            assert change in result.changes if change else not result.changes


def test_no_request_goes_ahead_of_what_ollama_says_of_its_model(serve, start):
    url, model = start("unthinking")
    stated = {"engine": "ollama", "base_url": url, "model": model, "served_context_window": 8000}
    served = serve(deployments={"d": stated})

    with ThreadPoolExecutor() as pool:
        responses = pool.map(served.chat, [ask(reasoning_effort="high", max_tokens=2)] * 4)

    assert [response.status_code for response in responses] == [200] * 4


@pytest.mark.parametrize("name", ["unthinking", "ministral"])
def test_a_named_tool_is_all_that_the_engine_renders(gate_to, name):
    gate, tools = gate_to(name), [tool("now"), tool("other", words(300))]
    choices = ("auto", {"type": "function", "function": {"name": "now"}}, "none")

    both, one, none = (gate.count(ask(tools=tools, tool_choice=c)).input_tokens for c in choices)

    assert both - 300 > one > none == gate.count(ask()).input_tokens


def test_ollama_reads_a_loops_reasoning(gate_to):
    gate, (called, answered) = gate_to("thinking"), tool_turn({"a": "Red."})

    short, long = (
        gate.run([user("Read it."), called | {"reasoning_content": thought}, answered])
        for thought in ("Hm.", words(300))
    )

    assert long.usage.input_tokens > short.usage.input_tokens + 290
    assert long.verdict.input_tokens == long.usage.input_tokens


def test_llama_cpp_takes_turns_that_its_template_refuses(gate_to, start):
    turns = [user("Here."), user("Read it."), *tool_turn({"a": "Red."}), user("Why?")]
    asked = {"messages": [assistant("Ask me."), *turns], "max_tokens": 2}

    direct = httpx2.post(f"{start('ministral')[0]}/chat/completions", json=asked, trust_env=False)
    result = gate_to("ministral").run(asked)

    assert "must alternate" in direct.text
    assert result.verdict.input_tokens == result.usage.input_tokens


@pytest.mark.parametrize("name", ["unthinking", "ministral"])
def test_tools_that_it_refuses_as_they_are_are_taken(gate_to, start, name):
    url, model = start(name)
    gate, tools = gate_to(name), define_all("chat", WRITTEN)

    asked = ask(model=model, tools=tools, max_tokens=2)
    direct = httpx2.post(f"{url}/chat/completions", json=asked, trust_env=False, timeout=60)
    result = gate.run(ask(tools=tools, max_tokens=2))
    # Counting has it read the tools as a turn would, without the wait for so long a prompt.
    verdict = gate.count(ask(tools=define_all("chat", real_schemas())))

    assert direct.status_code == 400
    assert result.verdict.input_tokens == result.usage.input_tokens
    assert verdict.exact and verdict.components["tools"] > 10_000


def test_ollama_shows_its_model_what_a_reference_holds(gate_to):
    gate, schema = gate_to("unthinking"), PYDANTIC["visit"]
    hollowed = schema | {"$defs": {name: {} for name in schema["$defs"]}}

    full, bare = (gate.count(ask(tools=define_all("chat", {"t": s}))) for s in (schema, hollowed))

    assert full.input_tokens > bare.input_tokens + 40
