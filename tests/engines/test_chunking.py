"""However a Chat stream is split or ordered, its translations are well formed and complete."""

import json
import random
from itertools import groupby, pairwise

import pytest

from tests.support.callers import caller
from tests.support.gateway import ask, events, gateway
from tests.support.providers.chat import choice
from tests.support.replies import PATHS, deployment, encoded
from tests.support.upstream import Events, Scripted, chunk

pytestmark = pytest.mark.slow

SEEDS = range(80)
THOUGHT, TEXT = "First 東京, then Lima.", "Let me look ☔, one moment."
ARGUMENTS = ('{"city": "東京 🗼"}', '{"city": "Li\\"ma"}', "")
USAGE = {"prompt_tokens": 20, "completion_tokens": 9, "total_tokens": 29}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with Scripted() as upstream:
        deployments = {"auto": deployment(upstream, "chat")}
        with gateway(tmp_path_factory.mktemp("chunks"), deployments=deployments) as served:
            yield upstream, served


def cut(rng, whole):
    cuts = sorted(rng.choices(range(len(whole) + 1), k=rng.randrange(5)))
    return [whole[start:end] for start, end in pairwise([0, *cuts, len(whole)])]


def shuffled_together(rng, strands):
    """Each strand keeps its own order."""
    turns = [n for n, strand in enumerate(strands) for _ in strand]
    rng.shuffle(turns)
    remaining = list(map(iter, strands))
    return [next(remaining[n]) for n in turns]


def call_deltas(rng, n, arguments, index, habit):
    opening = {"id": f"call_{n}", "type": "function", "function": {"name": f"tool_{n}"}}
    parts = [{"function": {"arguments": each}} for each in cut(rng, arguments)]
    if habit == "whole":
        parts = [opening | {"function": {"name": f"tool_{n}", "arguments": arguments}}]
    elif habit == "repeats its id":
        parts = [opening, *(each | {"id": f"call_{n}"} for each in parts)]
    elif habit == "sends blanks":
        parts = [opening, *({"id": "", "function": e["function"] | {"name": ""}} for e in parts)]
    else:
        parts = [opening, *parts]
    return [{"tool_calls": [each | index]} for each in parts]


def merged(rng, deltas):
    """Some neighbours share a chunk."""
    result = []
    for delta in deltas:
        if result and rng.random() < 0.25 and set(result[-1]) & set(delta) <= {"tool_calls"}:
            calls = result[-1].get("tool_calls", []) + delta.get("tool_calls", [])
            result[-1] = result[-1] | delta | ({"tool_calls": calls} if calls else {})
        else:
            result.append(delta)
    return result


def stream_for(seed):
    rng = random.Random(seed)
    field = rng.choice(["reasoning", "reasoning_content"])
    words = [[{field: e} for e in cut(rng, THOUGHT)], [{"content": e} for e in cut(rng, TEXT)]]
    habit = rng.choice(["plain", "whole", "repeats its id", "sends blanks"])
    numbering = rng.choice(["from 0", "from 0", "from 1", "always 0", "none"])
    calls = []
    for n, arguments in enumerate(ARGUMENTS):
        index = {"from 0": n, "from 1": n + 1, "always 0": 0}.get(numbering)
        calls.append(
            call_deltas(rng, n, arguments, {} if index is None else {"index": index}, habit)
        )
    # Calls can only overlap where their indices tell them apart.
    if not numbering.startswith("from") or rng.random() < 0.4:
        calls = [[delta for call in calls for delta in call]]
    if rng.random() < 0.6:
        deltas = shuffled_together(rng, words + calls)
    else:
        deltas = [*words[0], *words[1], *shuffled_together(rng, calls)]
    chunks = [*map(choice, merged(rng, deltas)), *[choice({})] * rng.randrange(2)]
    chunks[-1]["choices"][0]["finish_reason"] = rng.choice(["tool_calls", "stop"])
    chunks += rng.choice([[], [{"choices": []}], [choice({"content": ""})]])
    chunks[-1]["usage"] = USAGE
    data = encoded([*(chunk(**each) for each in chunks), b"data: [DONE]\n\n"])
    return Events([item for piece in cut(rng, data) if piece for item in (piece, 0.001)])


def translated(hub, api, seed):
    """The events, once the official SDK has made the right reply of the same stream."""
    upstream, served = hub
    upstream.default = stream_for(seed)
    heard = caller(api, served, stream=True).say("Hello")
    assert heard.text == TEXT and heard.usage == (20, 9)
    assert heard.calls == {f"call_{n}": json.loads(e or "{}") for n, e in enumerate(ARGUMENTS)}
    body = {"input": "Hello"} if api == "responses" else ask(max_tokens=50)
    return events(served.http.post(PATHS[api], json=body | {"model": "auto", "stream": True}))


@pytest.mark.parametrize("seed", SEEDS)
def test_as_messages(hub, seed):
    start, *middle, delta, stop = (
        each for each in translated(hub, "messages", seed) if each["type"] != "ping"
    )

    assert (start["type"], stop["type"]) == ("message_start", "message_stop")
    assert start["message"]["usage"]["input_tokens"] > 0
    assert delta["delta"]["stop_reason"] == "tool_use"
    blocks = [(index, list(group)) for index, group in groupby(middle, lambda e: e["index"])]
    assert [index for index, _ in blocks] == list(range(len(blocks)))
    allowed = {"text": "text_delta", "tool_use": "input_json_delta"}
    for _, (opened, *deltas, closed) in blocks:
        assert (opened["type"], closed["type"]) == ("content_block_start", "content_block_stop")
        kinds = allowed.get(opened["content_block"]["type"], "thinking_delta signature_delta")
        assert {each["delta"]["type"] for each in deltas} <= set(kinds.split())
    assert "".join(each.get("delta", {}).get("thinking", "") for each in middle) == THOUGHT


@pytest.mark.parametrize("seed", SEEDS)
def test_as_responses(hub, seed):
    stream = translated(hub, "responses", seed)

    assert [each["sequence_number"] for each in stream] == list(range(len(stream)))
    assert (stream[0]["type"], stream[-1]["type"]) == ("response.created", "response.completed")
    output = stream[-1]["response"]["output"]
    assert len({item["id"] for item in output}) == len(output)
    assert {each["output_index"] for each in stream if "item" in each} == set(range(len(output)))
    for index, item in enumerate(output):
        added, *inner, done = (each for each in stream if each.get("output_index") == index)
        assert (added["type"], added["item"]["id"]) == ("response.output_item.added", item["id"])
        assert (done["type"], done["item"]) == ("response.output_item.done", item)
        assert {each["item_id"] for each in inner} <= {item["id"]}
        assert "".join(each.get("delta", "") for each in inner) == text_of(item)
    assert "".join(text_of(item) for item in output if item["type"] == "reasoning") == THOUGHT


def text_of(item):
    parts = [*item.get("summary", ()), *(item.get("content") or ())]
    return item.get("arguments") or "".join(part["text"] for part in parts)
