"""Engines' own counts, recorded or asked of a llama-server, and how ours compare with them."""

import json
import sys
import urllib.error
import urllib.request
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

from cabida import CabidaError, SyncCabida
from cabida.core.errors import TemplateRefused
from cabida.counting.templated.counter import TemplateCounter
from cabida.tokenizers.loader import load_tokenizer
from cabida.wire.codecs import parse_request
from tests.support.counting.counters import RENDERERS
from tests.support.models.model_server import MODELS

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


def _post(url: str, path: str, body: dict) -> dict:
    with _direct.open(url.removesuffix("/v1") + path, json.dumps(body).encode()) as reply:
        return json.load(reply)


def ask_llama_server(url: str, body: dict) -> dict:
    """Its prompt, count and pieces for a body, or {} if it refuses."""
    try:
        prompt = _post(url, "/apply-template", body)["prompt"]
    except urllib.error.HTTPError:
        return {}
    options = {"content": prompt, "add_special": True, "with_pieces": True}
    pieces = [token["piece"] for token in _post(url, "/tokenize", options)["tokens"]]
    return {"prompt": prompt, "tokens": len(pieces), "pieces": pieces}


def from_llama_server(url: str, file: Path | None, bodies: dict[str, dict]) -> Iterator[dict]:
    for name, body in bodies.items():
        row = {"engine": "llama.cpp", "file": file, "request": name, "body": body}
        yield row | ask_llama_server(url, body)


def findings(total: int, bound: int, exact: bool, truth: int) -> dict[str, bool]:
    return {
        "equal": total == truth,
        "called exact": exact,
        "falsely exact": exact and total != truth,
        "under the bound": bound < truth,
    }


def on_ollama(url: str, model: str, bodies: dict[str, dict]) -> Counter:
    """Tally the library's counts against the usage that Ollama reports for what is sent."""
    tally: Counter = Counter()
    deployment = {"engine": "ollama", "base_url": url, "model": model}
    with TemporaryDirectory() as folder:
        config = {"ledger": f"sqlite:///{folder}/cabida.db", "deployments": {model: deployment}}
        with SyncCabida(config) as cabida:
            for name, body in bodies.items():
                body = body | {"model": model, "max_tokens": 1, "temperature": 0}
                try:
                    ours = cabida.count(body)
                    truth = cabida.run(body, check_tools=False).usage.input_tokens
                except CabidaError:
                    continue
                found = findings(ours.input_tokens, ours.upper_bound, ours.exact, truth)
                tally.update(["requests", *(each for each, holds in found.items() if holds)])
                if not found["equal"]:
                    print(f"{model}, {name}: {ours.input_tokens} for {truth}", file=sys.stderr)
    return tally


def score(rows: Iterable[dict], tokenizer: object = MODELS["chat"]) -> dict[str, Counter]:
    """Tally, for each engine, the requests that it accepted."""
    files, counters = load_tokenizer(str(tokenizer)), {}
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
            found = findings(count.total, count.upper_bound, count.exact, truth)
        tallies[engine].update(["requests", *(name for name, holds in found.items() if holds)])
        if not found.get("equal"):
            print(f"{engine} differs on {row['request']} with {file}", file=sys.stderr)
    return tallies
