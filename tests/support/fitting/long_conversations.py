"""Agents' conversations, recorded or generated, and their replay through a real gateway."""

import json
import random
import tempfile
from dataclasses import dataclass

from tests.support.gateway import gateway_process
from tests.support.models import hollow_model
from tests.support.upstream import Scripted

WINDOW, RESERVE, MARGIN = 16_384, 2048, 256
LIMIT = WINDOW - RESERVE - MARGIN
FIRST_TURNS = 60
ROUTES = {
    "fit": {"fit": True},
}
_NOUNS = "order invoice basket stock price parcel refund address customer supplier".split()  # noqa: SIM905


@dataclass(frozen=True)
class Turn:
    """One request of an agent's, with the answer that really followed."""

    conversation: str
    number: int
    messages: list[dict]
    tools: list[dict]
    answer: dict

    def body(self, model, **fields):
        return {"model": model, "messages": self.messages, "tools": self.tools, **fields}


def turns_of(conversation, most=None):
    messages = conversation["messages"]
    answers = [at for at, each in enumerate(messages) if each["role"] == "assistant"]
    return [
        Turn(conversation["id"], number, messages[:at], conversation["tools"], messages[at])
        for number, at in enumerate(answers[:most], 1)
    ]


def recorded_turns(folder, most=None):
    with (folder / "conversations.jsonl").open(encoding="utf-8") as lines:
        return [turn for line in lines for turn in turns_of(json.loads(line), most)]


def generated(turns, lines, seed=0):
    """An agent that reads a file of about this many lines, of 18 tokens each, on every turn."""
    chance = random.Random(seed)

    def name():
        return "_".join(chance.sample(_NOUNS, 2))

    parameters = {"type": "object", "properties": {"path": {"type": "string"}}}
    tool = {"name": "read_file", "description": "Read a file.", "parameters": parameters}
    messages = [
        {"role": "system", "content": "You are a coding agent. Read before you edit."},
        {"role": "user", "content": "Find out why refunds are rounded wrongly."},
    ]
    for number in range(turns):
        path = f"src/shop/{name()}_{number}.py"
        function = {"name": "read_file", "arguments": json.dumps({"path": path})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        source = "\n".join(
            f"{name()} = load_{name()}({chance.randrange(10_000)}, {name()})"
            for _ in range(chance.randint(lines // 2, lines * 3 // 2))
        )
        messages += [
            {"role": "assistant", "content": f"Next I read {path}.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": source},
        ]
    tools = [{"type": "function", "function": tool}]
    return {"id": f"generated-{seed}", "tools": tools, "messages": messages}


def configuration(url, window=WINDOW, **settings):
    """One Qwen3 deployment, behind a route for each way of making a history fit."""
    qwen = {
        "base_url": url,
        "model": hollow_model.NAME,
        "tokenizer": str(hollow_model.vocabulary_folder()),
        "served_context_window": window,
        "reserved_output": RESERVE,
        "margin": MARGIN,
    }
    routes = {name: {"deployments": ["qwen"], **keys} for name, keys in ROUTES.items()}
    return {"deployments": {"qwen": qwen | settings}, "routes": routes}


def sent_upstream(turns, route):
    """For each turn, the body that a scripted model was sent, or None if it was not called."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Scripted() as upstream,
        gateway_process(folder, **configuration(upstream.url)) as gateway,
    ):
        for turn in turns:
            gateway.chat(turn.body(route))
            yield upstream.calls.pop().body if upstream.calls else None


def recorded_on_llama_cpp(turns, route, window=WINDOW):
    """The ledger after a replay to a hollow Qwen3 that has just started, with an empty cache."""
    # Its answers are noise, so one token is asked for, and the margin stands in for the reserve.
    settings = {"engine": "llama.cpp", "margin": MARGIN + RESERVE - 1}
    with (
        tempfile.TemporaryDirectory() as folder,
        hollow_model.served("--ctx-size", window, "--parallel", 1) as url,
        gateway_process(folder, **configuration(url, window, **settings)) as gateway,
    ):
        for turn in turns:
            gateway.chat(turn.body(route, max_tokens=1))
        return gateway.records()
