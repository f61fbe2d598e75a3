"""Ask a real model that has no tools to call some, through cabida and through forge.

python -m benchmarks.tool_calls [--side cabida|forge] [--journal FILE] [--ollama URL] [--threads N]

The questions, their answers and the checker are the Berkeley Function Calling Leaderboard's (BFCL),
from `bfcl-eval`. Of each category it asks questions 0, 8, 16 and so on. Each answer goes to the
journal, and a run that is started again asks only what the journal lacks.
"""

import argparse
import json
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import httpx2

from benchmarks import peers
from tests.support.gateway import gateway_process
from tests.support.models import ollama_server
from tests.support.models.model_server import model_folder
from tests.support.processes import accepts, free_port, running
from tests.support.program_cache import program

REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
MODEL = "smollm2"
CATEGORIES = {"simple_python": 50, "multiple": 25, "parallel": 25, "irrelevance": 25}
STEP = 8
WINDOW = 4096
MAX_OUTPUT_TOKENS = 400
TIMEOUT_SECONDS = 1800
TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def install_bfcl():
    """Make BFCL's checker importable, and give the folder of its questions."""
    (packages,) = peers.python("bfcl").parents[1].glob("lib/*/site-packages")
    sys.path.append(str(packages))
    # The real module imports every provider's SDK, to say only whether names may have dots.
    models = defaultdict(lambda: SimpleNamespace(underscore_to_dot=True))
    sys.modules["bfcl_eval.constants.model_config"] = SimpleNamespace(MODEL_CONFIG_MAPPING=models)
    return packages / "bfcl_eval" / "data"


def read_rows(path):
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    return [json.loads(line) for line in lines]


def load_questions(data, first=0):
    for category, size in CATEGORIES.items():
        name = f"BFCL_v4_{category}.json"
        questions = {row["id"]: row for row in read_rows(data / name)}
        answers = {r["id"]: r["ground_truth"] for r in read_rows(data / "possible_answer" / name)}
        for number in range(first, size * STEP, STEP):
            id = f"{category}_{number}"
            yield questions[id] | {"category": category, "answer": answers.get(id)}


def to_json_schema(schema):
    """BFCL names its types as Python does."""
    schema = schema | {"type": TYPES.get(schema.get("type", "any"), schema.get("type"))}
    if "items" in schema:
        schema["items"] = to_json_schema(schema["items"])
    if "properties" in schema:
        schema["properties"] = {k: to_json_schema(v) for k, v in schema["properties"].items()}
    return schema


def build_request(question):
    functions = [
        {
            "name": function["name"].replace(".", "_"),
            "description": function["description"],
            "parameters": to_json_schema(function["parameters"]),
        }
        for function in question["function"]
    ]
    return {
        "model": MODEL,
        "messages": question["question"][0],
        "tools": [{"type": "function", "function": function} for function in functions],
        "temperature": 0,
        "max_tokens": MAX_OUTPUT_TOKENS,
    }


def find_fault(question, message):
    """Say what is wrong with an answer, or None. An error, or no words and no call, is wrong."""
    from bfcl_eval.constants.enums import Language
    from bfcl_eval.eval_checker.ast_eval.ast_checker import ast_checker

    if message is None:
        return "error"
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    if question["answer"] is None:
        return "a call" if functions else None if message.get("content") else "empty"
    try:
        calls = [{call["name"]: dict(json.loads(call["arguments"]))} for call in functions]
    except (ValueError, TypeError):
        return "unreadable arguments"
    found = ast_checker(
        question["function"],
        calls,
        question["answer"],
        Language.PYTHON,
        question["category"],
        MODEL,
    )
    return None if found["valid"] else found["error_type"]


@contextmanager
def serve_model(threads):
    with ollama_server.served(WINDOW, OLLAMA_KEEP_ALIVE="-1") as ollama:
        ollama.create(MODEL, model_folder(REPOSITORY) / "model.gguf", num_thread=threads)
        yield ollama.url


@contextmanager
def serve_cabida(upstream):
    deployments = {MODEL: {"engine": "ollama", "base_url": upstream, "model": MODEL}}
    with (
        tempfile.TemporaryDirectory() as folder,
        gateway_process(folder, deployments=deployments) as gateway,
    ):
        yield gateway.url


@contextmanager
def serve_forge(upstream):
    port = free_port()
    command = [
        *(peers.python("forge", program("python3.13")), "-m", "forge.proxy"),
        *("--backend-url", upstream.removesuffix("/v1"), "--backend-capability", "prompt"),
        *("--backend-timeout", str(TIMEOUT_SECONDS), "--model", MODEL, "--port", str(port)),
    ]
    with running(command, accepts(port), env=peers.environment()):
        yield f"http://127.0.0.1:{port}"


SIDES = {"forge": serve_forge, "cabida": serve_cabida}


def ask_all(side, url, questions, journal):
    with httpx2.Client(base_url=url, timeout=TIMEOUT_SECONDS, trust_env=False) as http:
        for question in questions:
            began = time.monotonic()
            response = http.post("/v1/chat/completions", json=build_request(question))
            message = response.json()["choices"][0]["message"] if response.is_success else None
            fault, seconds = find_fault(question, message), round(time.monotonic() - began, 1)
            row = {"side": side, "id": question["id"], "fault": fault, "seconds": seconds}
            with journal.open("a", encoding="utf-8") as file:
                print(json.dumps(row | {"answer": message or response.text}), file=file)
            print(f"{side:7}{question['id']:20}{seconds:6.0f} s  {fault or 'right'}", flush=True)


def print_scores(rows):
    groups = {name: [name] for name in CATEGORIES} | {"need a call": list(CATEGORIES)[:3]}
    print(f"\n{'':16}" + "".join(f"{side:>12}" for side in SIDES))
    for title, categories in groups.items():
        asked = [row for row in rows if row["id"].rpartition("_")[0] in categories]
        faults = [[row["fault"] for row in asked if row["side"] == side] for side in SIDES]
        print(f"{title:16}" + "".join(f"{f'{f.count(None)} of {len(f)}':>12}" for f in faults))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--side", choices=SIDES, help="run only this one")
    parser.add_argument("--journal", type=Path, default=peers.CACHE.parent / "tool_calls.jsonl")
    parser.add_argument("--ollama", metavar="URL", help=f"one that already serves {MODEL}")
    parser.add_argument("--threads", type=int, default=1, help="more only on idle cores")
    options = parser.parse_args()
    questions = list(load_questions(install_bfcl()))
    print(f"The journal is {options.journal}.")
    with nullcontext(options.ollama) if options.ollama else serve_model(options.threads) as ollama:
        for side in [options.side] if options.side else SIDES:
            done = {row["id"] for row in read_rows(options.journal) if row["side"] == side}
            with SIDES[side](ollama) as url:
                ask_all(side, url, [q for q in questions if q["id"] not in done], options.journal)
    print_scores(read_rows(options.journal))


if __name__ == "__main__":
    main()
