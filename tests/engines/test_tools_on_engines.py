"""Real engines hold a repair to its grammar, and count tools in the prompt as we do."""

from contextlib import contextmanager

import httpx2
import pytest

from tests.support.gateway import ask
from tests.support.models.model_server import model_folder
from tests.support.needs import ROOT
from tests.support.programs import llama_server, ollama_server
from tests.support.requests import tool, tool_turn, user
from tests.support.upstream import completion
from tests.support.weak_model import self_hosted, tagged

pytestmark = pytest.mark.engine
COLOUR = {"colour": {"enum": ["teal"]}}
SCHEMA = {"type": "object", "properties": COLOUR, "required": ["colour"]}
PAINT = {"type": "function", "function": {"name": "paint", "parameters": SCHEMA}}
WITH_TOOLS = """\
{{- range .Tools }}{{ . }}{{ end }}
{{- range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ range .ToolCalls }}<tool_call>{{ .Function }}{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


@contextmanager
def serve_llama_cpp(has_tools):
    template = ("--chat-template-file", ROOT / "tests/support/tools.jinja") if has_tools else ()
    with llama_server("--ctx-size", 1024, "--threads", 1, *template) as server:
        yield server.url


@contextmanager
def serve_ollama(has_tools):
    with ollama_server(1024) as server:
        weights = model_folder("chat") / "model.gguf"
        server.create("m", weights, WITH_TOOLS if has_tools else None, num_thread=1)
        yield server.url


ENGINES = {"llama.cpp": serve_llama_cpp, "ollama": serve_ollama}


@pytest.mark.parametrize("engine", ENGINES)
def test_a_repair_is_held_to_its_grammar(library, upstream, engine):
    """The first answer is scripted, since this model is too small to make a nearly right call."""
    with ENGINES[engine](has_tools=True) as url:

        def forward(seen):
            return httpx2.post(f"{url}/chat/completions", json=seen.body, timeout=120).json()

        upstream.will(completion(tagged("paint", colour=7)), forward)
        cabida = library(deployments={"local": self_hosted(upstream)})
        asked = ask("Paint it.", tools=[PAINT], tool_choice="required", temperature=0)
        result = cabida.run(asked | {"max_tokens": 80})

    assert [(made.name, made.arguments) for made in result.tool_calls] == [
        ("paint", {"colour": "teal"})
    ]
    assert upstream.calls[1].body["tools"] == [PAINT]


@pytest.mark.parametrize("engine", ENGINES)
def test_tools_in_the_prompt_are_counted_as_the_engine_counts_them(library, engine):
    messages = [user("Read it"), *tool_turn({"a": "One.", "b": "Two."})]
    routes = {"auto": {"deployments": ["local"], "check_tools": False}}
    body = {"model": "auto", "messages": messages, "tools": [tool("read_file")], "max_tokens": 1}

    with ENGINES[engine](has_tools=False) as url:
        local = {"engine": engine, "base_url": url, "model": "m"}
        result = library(deployments={"local": local}, routes=routes).run(body)

    assert (result.verdict.exact, result.verdict.input_tokens) == (True, result.usage.input_tokens)
    assert result.verdict.components["tools"] > 100
