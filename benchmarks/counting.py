"""Time the count of a 200-message, 100,000-token history, beside transformers and LiteLLM.

    python -m benchmarks.counting [--qwen3] [--only cabida]

Each tool runs in a process of its own, on the same conversations, each freshly parsed from JSON.
Figures are median CPU milliseconds. The exit status is 1 if a target is missed.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import date
from pathlib import Path
from pydoc_data.topics import topics

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MESSAGES, CHARACTERS = 200, 2050
CONVERSATIONS, TURNS, SMALL_REQUESTS = 5, 3, 200
TARGETS = [
    ("next turn", "transformers", 100),
    ("next turn", "litellm", 10),
    ("next turn", "litellm gpt-4o", 10),
    ("all new", "transformers", 20),
]
# Python's own manual: prose, code and tables, with some typographic quotes.
CORPUS = "".join(topics.values())

Count = Callable[[dict], int]


def messages(seed: int, number: int, characters: int) -> list[dict]:
    """Turns that no other seed repeats."""
    chance = random.Random(seed)
    starts = (chance.randrange(len(CORPUS) - characters) for _ in range(number))
    return [
        {
            "role": ("assistant", "user")[index % 2] if index else "system",
            "content": f"Note {seed}.{index}: {CORPUS[start : start + characters]}",
        }
        for index, start in enumerate(starts)
    ]


def cabida(options: argparse.Namespace) -> Count:
    from cabida.counting.templated.counter import TemplateCounter
    from cabida.tokenizers.loader import load_tokenizer
    from cabida.wire.codecs import parse_request
    from tests.support.counting.counters import RENDERERS

    renderer = RENDERERS[options.engine]
    counter = TemplateCounter(
        load_tokenizer(options.model), renderer=renderer, template=options.source
    )
    return lambda body: counter.count(parse_request("chat", body), date(2026, 1, 1)).total


def transformers(options: argparse.Namespace) -> Count:
    from transformers import PreTrainedTokenizerFast

    # AutoTokenizer would drop this vocabulary's rule for digits, and count differently.
    apply = PreTrainedTokenizerFast.from_pretrained(options.model).apply_chat_template
    settings = {"chat_template": options.source, "add_generation_prompt": True}
    return lambda body: len(apply(body["messages"], return_dict=False, **settings))


def litellm(options: argparse.Namespace) -> Count:
    """With this model's vocabulary, though without its template."""
    from huggingface_hub import hf_hub_download
    from litellm import create_tokenizer, token_counter

    file = Path(options.model, "tokenizer.json")
    file = file if file.exists() else Path(hf_hub_download(options.model, file.name))
    tokenizer = create_tokenizer(file.read_text("utf-8"))
    return lambda body: token_counter(MODEL, tokenizer, messages=body["messages"])


def litellm_openai(options: argparse.Namespace) -> Count:
    """With another model's vocabulary, for which LiteLLM remembers long messages."""
    from litellm import token_counter

    return lambda body: token_counter(model="gpt-4o", messages=body["messages"])


TOOLS = {
    "cabida": cabida,
    "transformers": transformers,
    "litellm": litellm,
    "litellm gpt-4o": litellm_openai,
}


def measure(count: Count) -> dict[str, float]:
    samples: dict[str, list[float]] = {"all new": [], "next turn": [], "1 KB": []}

    def timed(case: str, turns: list[dict]) -> int:
        body = json.loads(json.dumps({"messages": turns}))
        start = time.process_time()
        tokens = count(body)
        samples[case].append((time.process_time() - start) * 1000)
        return tokens

    count({"messages": messages(-1, MESSAGES, CHARACTERS)})
    for seed in range(1, CONVERSATIONS + 1):
        history = messages(seed + 1, MESSAGES + 2 * TURNS, CHARACTERS)
        tokens = timed("all new", history[:MESSAGES])
        for turn in range(1, TURNS + 1):
            timed("next turn", history[: MESSAGES + 2 * turn])
    for seed in range(SMALL_REQUESTS):
        timed("1 KB", messages(1000 + seed, 2, 500))
    return {"tokens": tokens} | {case: statistics.median(ms) for case, ms in samples.items()}


def compare(rounds: int, model: str) -> int:
    from benchmarks import peers
    from cabida.tokenizers.loader import load_tokenizer

    load_tokenizer(model)  # The peers run offline, and find it in the hub's cache.
    pythons = {
        name: sys.executable if name == "cabida" else peers.python(name.split()[0])
        for name in TOOLS
    }
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in TOOLS}
    for _ in range(rounds):
        for name, python in pythons.items():
            script = ["-m", "benchmarks.counting"] if name == "cabida" else ["-P", __file__]
            command = [python, *script, *sys.argv[1:], "--model", model, "--only", name]
            runs[name].append(json.loads(subprocess.check_output(command, env=peers.environment())))
    results = {
        name: {case: statistics.median(run[case] for run in done) for case in done[0]}
        for name, done in runs.items()
    }
    ours = results["cabida"]
    print(f"{'':14}" + "".join(f"{case:>13}" for case in ours))
    for name, (tokens, *times) in ((name, row.values()) for name, row in results.items()):
        print(f"{name:14}{tokens:>13,.0f}" + "".join(f"{ms:>10.3f} ms" for ms in times))
    missed = False
    for case, peer, wanted in TARGETS:
        ratio = results[peer][case] / ours[case]
        missed |= ratio < wanted
        verdict = "met" if ratio >= wanted else "MISSED"
        print(f"{case}: {ratio:.1f} times as fast as {peer} (target {wanted}: {verdict})")
    return int(missed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=["llama.cpp", "vllm", "transformers"])
    parser.add_argument("--template", type=Path, help="a Jinja file; by default the model's own")
    parser.add_argument("--model", default=MODEL, help="a hub name or a folder")
    parser.add_argument("--qwen3", action="store_true", help="Qwen3's vocabulary and template")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=TOOLS, help="time one tool here, and print JSON")
    parser.set_defaults(engine="llama.cpp")
    options = parser.parse_args()
    options.source = options.template and options.template.read_text("utf-8-sig")
    if options.qwen3 and options.model == MODEL:
        from tests.support.models.vocabularies import folder

        options.model = str(folder("qwen3"))
    if options.only is None:
        return compare(options.rounds, options.model)
    print(json.dumps(measure(TOOLS[options.only](options))))
    return 0


if __name__ == "__main__":
    sys.exit(main())
