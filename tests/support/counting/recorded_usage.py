"""Requests with the input size that a provider reported, and how near our counts come."""

import json
from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from statistics import mean, median

from cabida.config.catalogue import find_vocabulary
from cabida.core.conversation import Request
from cabida.counting.hosted.names import encoding_name
from cabida.wire.codecs import parse_request
from tests.support.counting.counters import closest
from tests.support.recordings import is_held_out

LEFT_OUT = {"suspect", "opaque_reasoning", "deferred_tools"}
TODAY = date(2026, 12, 25)


@dataclass(frozen=True)
class Recording:
    group: str
    model: str
    provider: str
    request: Request
    reported: int


@dataclass(frozen=True)
class Outcome:
    reported: int
    total: int
    upper_bound: int


@dataclass(frozen=True)
class Score:
    rows: int
    equal: float
    close: float
    """The share within tolerance: 3% or 3 tokens for OpenAI and Gemini, else 10% or 10 tokens."""
    bound_holds: float
    bound_is_tight: float
    """The share whose bound is at most 25% or 32 tokens above the truth."""
    median_excess: float


def score(group, outcomes):
    tolerance = 3 if group.startswith(("openai", "gemini")) else 10
    return Score(
        rows=len(outcomes),
        equal=mean(o.total == o.reported for o in outcomes),
        close=mean(
            abs(o.total - o.reported) <= max(tolerance, o.reported * tolerance / 100)
            for o in outcomes
        ),
        bound_holds=mean(o.upper_bound >= o.reported for o in outcomes),
        bound_is_tight=mean(
            o.upper_bound - o.reported <= max(32, o.reported / 4) for o in outcomes
        ),
        median_excess=median(o.upper_bound - o.reported for o in outcomes),
    )


def read(folder, *, held_out):
    """The usable recordings of one part: those held out, or those to fit on."""
    for line in (Path(folder) / "recorded-usage.jsonl").read_bytes().splitlines():
        row = json.loads(line)
        if LEFT_OUT.intersection(row.get("flags", ())) or is_held_out(row["source"]) != held_out:
            continue
        api, body = row["api"], row["request"]
        if api == "gemini":
            api, body = "chat", gemini_as_chat(body)
        request = parse_request(api, {"model": row["model"], **body})
        yield Recording(group_of(row), row["model"], row["provider"], request, row["input_tokens"])


def outcomes(folder, counter=closest):
    """Count every usable recording. Keys are a group and its part, `fitted` or `held out`."""
    found = defaultdict(list)
    for part in ("fitted", "held out"):
        for row in read(folder, held_out=part == "held out"):
            count = counter(row.model, row.provider).count(row.request, TODAY)
            found[row.group, part].append(Outcome(row.reported, count.total, count.upper_bound))
    return dict(found)


def group_of(row):
    if row["provider"] in ("openai", "anthropic"):
        return f"{row['provider']} {row['api']}"
    if row["api"] == "gemini":
        return "gemini"
    if encoding_name(row["model"]):
        return "openai resold"
    if "claude" in row["model"]:
        return "claude resold"
    return "open models" if find_vocabulary(row["model"]) else "other models"


def gemini_as_chat(body):
    """The Chat Completions request that says the same as one of Gemini's own."""
    turns = [("system", body["systemInstruction"])] if "systemInstruction" in body else []
    turns += [("assistant" if t.get("role") == "model" else "user", t) for t in body["contents"]]
    chat = {"messages": [m for role, turn in turns for m in gemini_messages(role, turn["parts"])]}
    for tool in body.get("tools", ()):
        for function in tool["functionDeclarations"]:
            schema = next((v for k, v in function.items() if k.startswith("parameters")), None)
            definition = {**function, "parameters": schema}
            chat.setdefault("tools", []).append({"type": "function", "function": definition})
    if schema := body.get("generationConfig", {}).get("responseJsonSchema"):
        chat["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "output", "schema": schema},
        }
    return chat


def gemini_messages(role, parts):
    content, calls = [], []
    for part in parts:
        if call := part.get("functionCall") or part.get("function_call"):
            function = {"name": call["name"], "arguments": json.dumps(call.get("args", {}))}
            calls.append({"id": call["name"], "type": "function", "function": function})
        elif result := part.get("functionResponse") or part.get("function_response"):
            output = json.dumps(result["response"], ensure_ascii=False)
            yield {"role": "tool", "tool_call_id": result["name"], "content": output}
        elif image := part.get("inlineData") or part.get("inline_data"):
            url = f"data:image/png;base64,{image['data']}"
            content.append({"type": "image_url", "image_url": {"url": url}})
        else:
            content.append({"type": "text", "text": part["text"]})
    if content or calls:
        yield {"role": role, "content": content, **({"tool_calls": calls} if calls else {})}
