"""Documents with the size that Anthropic gave for each, and how near our counts come."""

import gzip
import json
from pathlib import Path

from cabida import SyncCabida
from cabida.wire.codecs import parse_request
from tests.support.counting.counters import hosted
from tests.support.counting.recorded_usage import TODAY, Outcome

MODELS = ("claude-opus-4-5", "claude-opus-4-7")


def read(folder):
    with gzip.open(Path(folder) / "texts.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]


def _body(row):
    return {"max_tokens": 16, "messages": [{"role": "user", "content": row["text"]}]}


def estimated(rows, model):
    counter = hosted(model)
    for row in rows:
        count = counter.count(parse_request("messages", _body(row)), TODAY)
        yield Outcome(row["input_tokens"][model], count.total, count.upper_bound)


def counted(rows, model, folder):
    """As the library counts them, which is with ctok where that is installed."""
    deployments = {"d": {"engine": "anthropic", "model": model}}
    with SyncCabida(
        {"ledger": f"sqlite:///{folder}/cabida.db", "deployments": deployments}
    ) as gate:
        for row in rows:
            found = gate.count(_body(row), api="messages", offline=True)
            yield Outcome(row["input_tokens"][model], found.input_tokens, found.upper_bound)
