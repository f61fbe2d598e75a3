"""Compare our counts for hosted models with the usage that providers reported.

    python -m benchmarks.hosted_accuracy [FOLDER]    # FOLDER holds recorded-usage.jsonl
    python -m benchmarks.hosted_accuracy --texts     # Claude, on recorded documents
    python -m benchmarks.hosted_accuracy --speed

Recordings are split by a hash of their source. The rules were fitted on one part only.

Claude's rules for adaptive thinking, task budgets, a `:thinking` name and a conversation that opens
with an answer were written with held-out rows known. Implausible rows, and those with encrypted
reasoning or tools that load on demand, are left out. Gemini's were made in its own protocol and
rewritten as Chat requests, and Gemma 3 stands in for Gemma 4. `--estimate` uses no vocabulary but
OpenAI's.
"""

import argparse
import json
import sysconfig
from pathlib import Path
from random import Random
from statistics import mean, median
from tempfile import TemporaryDirectory
from time import perf_counter

from cabida.wire.codecs import parse_request
from tests.support import recordings
from tests.support.counting import recorded_texts
from tests.support.counting.counters import closest, hosted
from tests.support.counting.recorded_usage import TODAY, outcomes, score


def report_accuracy(folder, counter):
    print(
        "| Recordings | Part | Rows | Equal | Close | Bound holds | Bound tight | Median excess |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for (group, part), found in sorted(outcomes(folder, counter).items()):
        s = score(group, found)
        print(
            f"| {group} | {part} | {s.rows} | {s.equal:.0%} | {s.close:.0%} "
            f"| {s.bound_holds:.1%} | {s.bound_is_tight:.0%} | {s.median_excess:.0f} |"
        )


def report_texts(folder):
    print("| Model | Count | Documents | Equal | Median error | Bound holds | Median bound |")
    print("|---|---|---|---|---|---|---|")
    rows = recorded_texts.read(folder)
    held_out = [row for row in rows if recordings.is_held_out(row["id"])]
    for model in recorded_texts.MODELS:
        with TemporaryDirectory() as ledger:
            ways = {
                "library, all": list(recorded_texts.counted(rows, model, ledger)),
                "estimate, all": list(recorded_texts.estimated(rows, model)),
                "estimate, held out": list(recorded_texts.estimated(held_out, model)),
            }
        for way, found in ways.items():
            print(
                f"| {model} | {way} | {len(found)} "
                f"| {mean(o.total == o.reported for o in found):.2%} "
                f"| {median(abs(o.total / o.reported - 1) for o in found):.1%} "
                f"| {mean(o.upper_bound >= o.reported for o in found):.2%} "
                f"| {median(o.upper_bound / o.reported for o in found):.3f} |"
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
    print("| Model | All new | Same again | Next turn | New 1 KB | Same 1 KB | 4 MB of spaces |")
    print("|---|---|---|---|---|---|---|")
    for model in ("gpt-4o", "claude-sonnet-4-5"):
        counter = hosted(model)
        times = (
            min(milliseconds(hosted(model), texts[:200]) for _ in range(5)),
            median(milliseconds(counter, texts[:200]) for _ in range(20)),
            median(milliseconds(counter, texts[:length]) for length in range(202, 242, 2)),
            median(milliseconds(counter, [text[:1000]]) for text in texts[300:]),
            median(milliseconds(counter, [text[:1000]]) for text in texts[300:]),
            milliseconds(counter, [" " * 4_000_000]),
        )
        print(f"| {model} | " + " | ".join(f"{ms:.3g}" for ms in times) + " |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure the counts for hosted models.")
    job = parser.add_mutually_exclusive_group()
    job.add_argument("folder", nargs="?", help="by default $CABIDA_RECORDINGS/usage")
    job.add_argument("--speed", action="store_true", help="time the counters, in milliseconds")
    job.add_argument("--texts", action="store_true", help="use $CABIDA_RECORDINGS/claude-counts")
    parser.add_argument("--estimate", action="store_true", help="with no vocabulary but OpenAI's")
    arguments = parser.parse_args()
    if arguments.speed:
        report_speed()
    elif arguments.texts:
        report_texts(recordings.folder("claude-counts"))
    else:
        counter = hosted if arguments.estimate else closest
        report_accuracy(arguments.folder or recordings.folder("usage"), counter)
