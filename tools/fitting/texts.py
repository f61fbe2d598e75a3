"""The texts that the weights are fitted on: recorded documents, and generated odd ones."""

import gzip
import json
import string
from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from tools.recordings import is_held_out

CLAUDE, FINER_CLAUDE = "claude-opus-4-5", "claude-opus-4-7"
_ALPHABETS = (
    string.digits,
    string.digits + " .,-",
    string.ascii_lowercase,
    string.ascii_uppercase + " ",
    string.hexdigits[:16] + "-",
    string.punctuation,
    string.printable,
    " \t\n",
    "".join(map(chr, range(32))),
    "".join(map(chr, range(0x4E00, 0x9FA5))),
    "".join(map(chr, range(0x1F300, 0x1FA00))),
    "".join(map(chr, range(0x2000, 0x2800))),
)
_REPEATED = (" ", "\n", "q", "=", "and ", "x\n", "7 ")


@dataclass(frozen=True)
class Sample:
    kind: str
    """Each kind weighs the same in a fit, however many samples it has."""
    text: str
    reported: dict[str, int] = field(default_factory=dict)
    """By model, the size of a request of one user message that holds the text."""


def documents(folder: Path) -> list[Sample]:
    with gzip.open(folder / "texts.jsonl.gz") as lines:
        rows = [row for row in map(json.loads, lines) if not is_held_out(row["id"])]
    return [Sample(row["corpus"], row["text"], row["input_tokens"]) for row in rows]


def generated() -> list[Sample]:
    """What documents lack: JSON, numbers, encodings, random characters and long runs."""
    chance = Random(0)
    texts = ["".join(chance.choices(alphabet, k=3000)) for alphabet in _ALPHABETS]
    texts += [unit * 3000 for unit in _REPEATED]
    texts.append(b64encode(chance.randbytes(3000)).decode())
    words = ("name", "status", "created_at", "total", "open", "city", "itemId", "señal")
    records = [
        {key: chance.choice([*words, None, chance.randrange(10**5)]) for key in words}
        for _ in range(40)
    ]
    styles = ({}, {"indent": 2}, {"separators": (",", ":")}, {"ensure_ascii": False})
    return [
        *(Sample("odd", text) for text in texts),
        *(Sample("json", json.dumps(records, **style)) for style in styles),
    ]
