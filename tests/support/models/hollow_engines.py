"""Real engines that serve a hollow model, in the set-ups that refuse the most."""

import json
from contextlib import ExitStack, contextmanager

import httpx2
from aiohttp import web

from tests.support.models import ollama_server
from tests.support.needs import recordings
from tests.support.programs import HOLLOW, hollow_llama_server, hollow_weights
from tests.support.upstream import Events, Scripted, chunk

WINDOW = 65_536
SET_UPS = ("unthinking", "thinking", "ministral")


@contextmanager
def on_ollama():
    """Serves the models `unthinking` and `thinking`, which both have tools."""
    weights = hollow_weights("qwen3")
    with ollama_server.served(WINDOW) as server:
        server.create("unthinking", weights, ollama_server.UNTHINKING, num_thread=1)
        server.create("thinking", weights, ollama_server.TEMPLATE, num_thread=1)
        yield server.url


@contextmanager
def set_ups():
    """Gives a function from a set-up's name to its address and model. It starts the engine."""
    with ExitStack() as stack:
        urls = {}

        def start(name):
            engine = "llama.cpp" if name == "ministral" else "ollama"
            if engine not in urls:
                urls[engine] = stack.enter_context(
                    on_ollama() if engine == "ollama" else _with_ministrals_template()
                )
            return urls[engine], name if engine == "ollama" else HOLLOW

        yield start


@contextmanager
def _with_ministrals_template():
    template = recordings("templates") / "jinja/mistralai-Ministral-3-14B-Reasoning-2512.jinja"
    flags = ("--ctx-size", WINDOW, "--parallel", 1, "--chat-template-file", template)
    with hollow_llama_server(*flags) as server:
        yield server.url


class Prompter(Scripted):
    """Passes everything to a real engine. Once that has taken a turn, the model makes one call.

    A hollow model could not make it. `statuses` has the engine's answer to each turn.
    """

    def __init__(self, url, name, arguments):
        super().__init__(self._answer)
        self._root, self._call = url.removesuffix("/v1"), (name, json.dumps(arguments))
        self.paths, self.statuses = _Everything(self._forward), []

    async def _forward(self, seen):
        async with httpx2.AsyncClient(timeout=300, trust_env=False) as http:
            method = "GET" if seen.body is None else "POST"
            got = await http.request(method, self._root + seen.path, json=seen.body)
        kind = {"content-type": got.headers.get("content-type", "text/plain")}
        return web.Response(body=got.content, status=got.status_code, headers=kind)

    async def _answer(self, seen):
        response = await self._forward(seen)
        self.statuses.append(response.status)
        if not (response.status == 200 and self._call and seen.body.get("tools")):
            return response
        function, self._call = dict(zip(("name", "arguments"), self._call, strict=True)), None
        call = {"index": 0, "id": "call_0123456789abcdef", "type": "function", "function": function}
        deltas = [{"role": "assistant", "reasoning": "I must look."}, {"tool_calls": [call]}]
        said = [chunk(choices=[{"index": 0, "delta": delta}]) for delta in deltas]
        return Events([*said, chunk(finish="tool_calls"), b"data: [DONE]\n\n"])


class _Everything(dict):
    def __init__(self, answer):
        self._answer = answer

    def get(self, path, default):
        return self._answer
