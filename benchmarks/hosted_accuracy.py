"""Compare our counts for hosted models with the usage that providers reported.

    python benchmarks/hosted_accuracy.py FOLDER    # FOLDER holds recorded-usage.jsonl
    python benchmarks/hosted_accuracy.py --speed

Recordings are split by a hash of their source. The rules were fitted on one part only.
"""

import argparse
import hashlib
import json
import sysconfig
from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from random import Random
from statistics import mean, median
from time import perf_counter

from cabida.assets.tiktoken_vocabulary import load_encoding
from cabida.counting.hosted import encoding_name, hosted_counter
from cabida.wire.codecs import parse_request

LEFT_OUT = {"suspect", "opaque_reasoning", "deferred_tools"}
TODAY = date(2026, 12, 25)


@dataclass(frozen=True)
class Outcome:
    reported: int
    total: int
    upper_bound: int


@dataclass(frozen=True)
class Score:
    rows: int
    close: float
    """The share within tolerance: 3% or 3 tokens with tiktoken, else 10% or 10 tokens."""
    bound_holds: float
    bound_is_tight: float
    """The share whose bound is at most 25% or 32 tokens above the truth."""
    median_excess: float


def score(group, outcomes):
    tolerance = 3 if group.startswith("openai") else 10
    return Score(
        rows=len(outcomes),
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


def counter_for(model, provider):
    name = encoding_name(model)
    return hosted_counter(model, provider, name and load_encoding(name, download=False))


def outcomes(folder):
    """Count every usable recording. Keys are a group and its part, `fitted` or `held out`."""
    found = defaultdict(list)
    for line in (Path(folder) / "recorded-usage.jsonl").read_bytes().splitlines():
        row = json.loads(line)
        if LEFT_OUT.intersection(row.get("flags", ())):
            continue
        api, body = row["api"], row["request"]
        if api == "gemini":
            api, body = "chat", gemini_as_chat(body)
        request = parse_request(api, {"model": row["model"], **body})
        count = counter_for(row["model"], row["provider"]).count(request, TODAY)
        held_out = hashlib.sha256(row["source"].encode()).digest()[0] % 3 == 0
        outcome = Outcome(row["input_tokens"], count.total, count.upper_bound)
        found[group_of(row), "held out" if held_out else "fitted"].append(outcome)
    return found


def group_of(row):
    if row["provider"] in ("openai", "anthropic"):
        return f"{row['provider']} {row['api']}"
    if row["api"] == "gemini":
        return "gemini"
    if encoding_name(row["model"]):
        return "openai resold"
    return "claude resold" if "claude" in row["model"] else "other models"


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


def report_accuracy(folder):
    print("| Recordings | Part | Rows | Close | Bound holds | Bound tight | Median excess |")
    print("|---|---|---|---|---|---|---|")
    for (group, part), found in sorted(outcomes(folder).items()):
        s = score(group, found)
        print(
            f"| {group} | {part} | {s.rows} | {s.close:.0%} | {s.bound_holds:.1%} "
            f"| {s.bound_is_tight:.0%} | {s.median_excess:.0f} |"
        )


def milliseconds(counter, texts):
    """Time one count of a freshly parsed request, so that no string has been seen before."""
    messages = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
    request = parse_request("chat", json.loads(json.dumps({"model": "m", "messages": messages})))
    start = perf_counter()
    counter.count(request, TODAY)
    return (perf_counter() - start) * 1000


def report_speed():
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    source = "".join(module.read_text("utf-8") for module in modules)
    texts = [source[start : start + 2200] for start in range(0, 2200 * 500, 2200)]
    Random(0).shuffle(texts)
    print(
        "| Model | First sight | Same again | Next turn | New 1 KB | Same 1 KB | 4 MB of spaces |"
    )
    print("|---|---|---|---|---|---|---|")
    for model in ("gpt-4o", "claude-sonnet-4-5"):
        counter = counter_for(model, "generic")
        times = (
            min(milliseconds(counter_for(model, "generic"), texts[:200]) for _ in range(5)),
            median(milliseconds(counter, texts[:200]) for _ in range(20)),
            median(milliseconds(counter, texts[:length]) for length in range(202, 242, 2)),
            median(milliseconds(counter, [text[:1000]]) for text in texts[300:]),
            median(milliseconds(counter, [text[:1000]]) for text in texts[300:]),
            milliseconds(counter, [" " * 4_000_000]),
        )
        print(f"| {model} | " + " | ".join(f"{ms:.3g}" for ms in times) + " |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure the counts for hosted models.")
    job = parser.add_mutually_exclusive_group(required=True)
    job.add_argument("folder", nargs="?", help="the folder that holds recorded-usage.jsonl")
    job.add_argument("--speed", action="store_true", help="time the counters, in milliseconds")
    arguments = parser.parse_args()
    if arguments.speed:
        report_speed()
    else:
        report_accuracy(arguments.folder)
