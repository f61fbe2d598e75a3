"""Engines' own counts, recorded or asked of a llama-server, and how ours compare with them."""

import json
import sys
import urllib.error
import urllib.request
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from pathlib import Path

from cabida.assets.tokenizers import load_tokenizer
from cabida.core.errors import TemplateRefused
from cabida.counting.templated import TemplateCounter
from cabida.wire.codecs import parse_request
from tools.counters import RENDERERS
from tools.model_server import MODELS

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def read_lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def recorded(folder: Path) -> Iterator[dict]:
    """Rows of `engine`, `file`, `body`, `date` and, unless the engine refused, `tokens`."""
    bodies = {row["id"]: row["request"] for row in read_lines(folder / "requests.jsonl")}
    for row in read_lines(folder / "expected.jsonl"):
        file = folder / "jinja" / f"{row['template']}.jinja"
        yield row | {"file": file if file.exists() else None, "body": bodies[row["request"]]}


def template_flags(file: Path | None) -> list[str]:
    """For a llama-server that only renders, with this template or else the model's own."""
    return ["-c", "256", "--no-warmup", *(["--chat-template-file", str(file)] if file else [])]


def ask_llama_server(url: str, body: dict) -> dict:
    """Its prompt, count and pieces for a body, or {} if it refuses."""

    def post(path: str, body: dict) -> dict:
        with _direct.open(url.removesuffix("/v1") + path, json.dumps(body).encode()) as reply:
            return json.load(reply)

    try:
        prompt = post("/apply-template", body)["prompt"]
    except urllib.error.HTTPError:
        return {}
    options = {"content": prompt, "add_special": True, "with_pieces": True}
    pieces = [token["piece"] for token in post("/tokenize", options)["tokens"]]
    return {"prompt": prompt, "tokens": len(pieces), "pieces": pieces}


def from_llama_server(url: str, file: Path | None, bodies: dict[str, dict]) -> Iterator[dict]:
    for name, body in bodies.items():
        row = {"engine": "llama.cpp", "file": file, "request": name, "body": body}
        yield row | ask_llama_server(url, body)


def score(rows: Iterable[dict]) -> dict[str, Counter]:
    """Tally, for each engine, the requests that it accepted."""
    files, counters = load_tokenizer(MODELS["chat"]), {}
    tallies: dict[str, Counter] = defaultdict(Counter)
    for row in (row for row in rows if "tokens" in row):
        engine, file, truth = row["engine"], row["file"], row["tokens"]
        if (engine, file) not in counters:
            source = file and Path(file).read_text("utf-8")
            counter = TemplateCounter(files, renderer=RENDERERS[engine], template=source)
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
