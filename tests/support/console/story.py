"""Traffic through a real gateway, with markup in every name that a caller or an upstream gives."""

from dataclasses import dataclass

from tests.support.gateway import ask
from tests.support.requests import assistant, smol, tool, tool_turn, user, words
from tests.support.upstream import completion, failure

TOOL = "<img src=x onerror=alert(1)>"
CONVERSATION = '=a/../b?c&d#<script>alert("e")</script>'
MODEL = "<b>model</b> [red]"
WIDE = "<i>wide</i>"
RULES = 'verified_date: "2026-01-01"\ntitle:\n  max_chars: 10\n'
CURVE = [[500, 1], [1000, 0.98], [2000, 0.95], [4000, 0.86], [8000, 0.5], [16000, 0.2]]


def configuration(folder, upstream):
    (folder / "rules.yaml").write_text(RULES)
    measured = {"tokens": 4000, "source": "cabida probe", "curve": CURVE}
    wide = {"marketed_context_window": 32000, "real_context_window": measured, "model": MODEL}
    return {
        "capture_days": 1,
        "deployments": {
            "small": smol(upstream, 2000, tools=True),
            WIDE: smol(upstream, 16000, price={"input": 1, "output": 2}, **wide),
        },
        "routes": {"auto": {"deployments": ["small", WIDE], "strategy": "priority"}},
        "contracts": {"short": "rules.yaml"},
    }


@dataclass
class Story:
    turns: list
    rerouted: str
    repaired: str
    failed_over: str


def id_of(reply):
    return reply.headers["x-cabida-request-id"]


def converse(gateway, sizes, model="small", **headers):
    """One turn for each size, which is that of its tool result. Returns the requests' ids."""
    messages, ids = [user("Why did the build fail?")], []
    tools = [tool(TOOL), tool("never_called", words(50))]
    for number, size in enumerate(sizes):
        messages += tool_turn({f"call{number}": f"log{number} {words(size)}"}, TOOL)
        body = {"model": model, "messages": messages, "tools": tools}
        ids.append(id_of(gateway.chat(body, **headers)))
        messages += [assistant("Hello."), user("And then?")]
    return ids


def play(gateway, upstream):
    upstream.default = completion(model=MODEL)
    turns = converse(gateway, [100, 120, 1100, 150, 400], x_cabida_conversation=CONVERSATION)
    upstream.will(completion(model=MODEL, prompt_tokens=2600))
    rerouted = id_of(gateway.chat(ask(words(2500), model="auto")))
    upstream.will(completion('{"title": "A very long title"}'), completion('{"title": "Bees"}'))
    repaired = id_of(gateway.chat(ask("Name it.", model="small"), x_cabida_contract="short"))
    upstream.will(failure(503, "<u>busy</u>"))
    failed_over = id_of(gateway.chat(ask("Anyone there?", model="auto")))
    gateway.chat(ask(model="<b>no such model</b>"))
    return Story(turns, rerouted, repaired, failed_over)
