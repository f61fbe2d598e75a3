"""Compare local counts with each engine's own, over a folder of public chat templates.

The folder holds `jinja/*.jinja`, `requests.jsonl` and the engines' answers in `expected.jsonl`.
With `--live`, our own further requests go to a real llama-server and a real transformers instead.
The exit status is 1 if any count is falsely exact, under its bound, or wrongly refused.
"""

import argparse
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FAULTS = ("falsely exact", "under the bound", "wrongly refused")
COLUMNS = ("requests", "equal", "called exact", *FAULTS)


def read_lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def recorded(folder: Path) -> Iterator[dict]:
    """Rows of `engine`, `file`, `body`, `date` and, unless the engine refused, `tokens`."""
    bodies = {row["id"]: row["request"] for row in read_lines(folder / "requests.jsonl")}
    for row in read_lines(folder / "expected.jsonl"):
        file = folder / "jinja" / f"{row['template']}.jinja"
        yield row | {"file": file if file.exists() else None, "body": bodies[row["request"]]}


@contextmanager
def llama_server(file: Path | None) -> Iterator:
    """A function that gives llama-server's prompt and count for a body, or {} if it refuses."""
    from tools.model_server import command
    from tools.processes import answers, free_port, running

    port = free_port()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(path: str, body: dict) -> dict:
        with opener.open(f"http://127.0.0.1:{port}{path}", json.dumps(body).encode()) as reply:
            return json.load(reply)

    def ask(body: dict) -> dict:
        try:
            prompt = post("/apply-template", body)["prompt"]
        except urllib.error.HTTPError:
            return {}
        options = {"content": prompt, "add_special": True, "with_pieces": True}
        pieces = [token["piece"] for token in post("/tokenize", options)["tokens"]]
        return {"prompt": prompt, "tokens": len(pieces), "pieces": pieces}

    flags = ["-c", "256", "--no-warmup", *(["--chat-template-file", str(file)] if file else [])]
    with running(command("chat", port, *flags), answers(f"http://127.0.0.1:{port}/health")):
        yield ask


def from_llama_server(file: Path | None, bodies: dict[str, dict]) -> Iterator[dict]:
    with llama_server(file) as ask:
        for name, body in bodies.items():
            yield {"engine": "llama.cpp", "file": file, "request": name, "body": body} | ask(body)


def from_transformers(files: list[Path | None], bodies: dict[str, dict]) -> list[dict]:
    from benchmarks import peers

    rows = [
        {"engine": "transformers", "file": file and str(file), "request": name, "body": body}
        for file in files
        for name, body in bodies.items()
    ]
    command = [peers.python("transformers"), "-P", __file__, "--as-transformers"]
    asked = json.dumps(rows).encode()
    counts = json.loads(subprocess.check_output(command, input=asked, env=peers.environment()))
    return [row | count for row, count in zip(rows, counts, strict=True)]


def as_transformers(rows: list[dict]) -> Iterator[dict]:
    """Runs in the peer's environment, after the little that any server must do to a request."""
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODEL)
    for row in rows:
        body = row["body"]
        source = Path(row["file"]).read_text("utf-8") if row["file"] else tokenizer.chat_template
        options = {"add_generation_prompt": True} | body | body.get("chat_template_kwargs", {})
        try:
            for message in options["messages"]:
                content = message["content"] or ""
                if isinstance(content, list):
                    content = "\n".join(part["text"] for part in content)
                message["content"] = content
                named = "'developer'" in source.replace('"', "'")
                if message["role"] == "developer" and not named:
                    message["role"] = "system"
                for call in message.get("tool_calls") or ():
                    call["function"]["arguments"] = json.loads(call["function"]["arguments"])
            ids = tokenizer.apply_chat_template(
                options.pop("messages"), chat_template=source, return_dict=False, **options
            )
        except Exception:
            yield {}
        else:
            yield {"tokens": len(ids)}


def score(rows: Iterable[dict]) -> dict[str, Counter]:
    """Tally, for each engine, the requests that it accepted."""
    from cabida.assets.tokenizers import load_tokenizer
    from cabida.core.errors import TemplateRefused
    from cabida.counting.templated import TemplateCounter
    from cabida.wire.codecs import parse_request

    counters = {}
    tallies: dict[str, Counter] = defaultdict(Counter)
    for row in (row for row in rows if "tokens" in row):
        engine, file, truth = row["engine"], row["file"], row["tokens"]
        if (engine, file) not in counters:
            source = file and Path(file).read_text("utf-8")
            counter = TemplateCounter(load_tokenizer(MODEL), engine=engine, template=source)
            counters[engine, file] = counter
        day = date.fromisoformat(row["date"]) if "date" in row else date.today()  # noqa: DTZ011
        try:
            count = counters[engine, file].count(parse_request("chat", row["body"]), day)
        except TemplateRefused:
            found = {"wrongly refused": True}
        else:
            found = {
                "equal": count.total == truth,
                "called exact": count.exact,
                "falsely exact": count.exact and count.total != truth,
                "under the bound": count.upper_bound < truth,
            }
        tallies[engine].update(["requests", *(name for name, holds in found.items() if holds)])
        if not found.get("equal"):
            print(f"{engine} differs on {row['request']} with {file}", file=sys.stderr)
    return tallies


def live(folder: Path) -> Iterator[dict]:
    sys.path.insert(0, str(ROOT))
    from tests.counting.templated.further_requests import REQUESTS

    files = [None, *sorted(folder.glob("jinja/*.jinja"))]
    for file in files:
        yield from from_llama_server(file, REQUESTS)
    yield from from_transformers(files, REQUESTS)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="or $CABIDA_RECORDINGS/templates")
    parser.add_argument("--live", action="store_true")
    parser.add_argument("--as-transformers", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_transformers:
        print(json.dumps(list(as_transformers(json.load(sys.stdin)))))
        return 0
    folder = options.folder or Path(os.environ.get("CABIDA_RECORDINGS", ""), "templates")
    if not (options.live or (folder / "expected.jsonl").is_file()):
        parser.error(f"{folder} holds no expected.jsonl; name the recordings, or use --live")
    tallies = score(live(folder) if options.live else recorded(folder))
    print(f"{'':13}" + "".join(f"{column:>17}" for column in COLUMNS))
    for engine, tally in tallies.items():
        print(f"{engine:13}" + "".join(f"{tally[column]:>17,}" for column in COLUMNS))
    return int(any(tally[fault] for tally in tallies.values() for fault in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
