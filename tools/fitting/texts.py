"""The texts that the weights are fitted on: recorded documents, and generated odd ones."""

import json
import string
from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from cabida.core.conversation import Text
from cabida.counting.hosted.notation import tool_as_json
from tests.support.counting import recorded_texts, recorded_usage
from tests.support.recordings import is_held_out

CLAUDE, FINER_CLAUDE = recorded_texts.MODELS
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
_SCRIPTS = (
    "".join(map(chr, range(0xAC00, 0xD7A3))),
    "".join(map(chr, range(0x3041, 0x30F7))),
    bytes(b for row in range(0xB0, 0xD7) for c in range(0xA1, 0xFF) for b in (row, c)).decode(
        "gbk"
    ),
    # Those that no vocabulary knows, one for each kind of first byte.
    *(
        "".join(map(chr, range(at, at + 32))) + " "
        for at in (0x7CA, 0x840, 0x1A00, 0xA6A0, 0x10400)
    ),
)
RANDOM_SCRIPT = "random script"
"""Literature comes nearer to these than the documents do, so the bound alone is fitted on them."""
_REPEATED = (" ", "\n", "q", "=", "and ", "x\n", "7 ", "ab\n", "1\n", "a,", ". ")


@dataclass(frozen=True, eq=False)
class Sample:
    kind: str
    """Each kind weighs the same in a fit, however many samples it has."""
    text: str
    reported: dict[str, int] = field(default_factory=dict)
    """By model, the size of a request of one user message that holds the text."""


def documents(folder: Path, *, held_out: bool = False) -> list[Sample]:
    rows = [row for row in recorded_texts.read(folder) if is_held_out(row["id"]) == held_out]
    return [Sample(row["corpus"], row["text"], row["input_tokens"]) for row in rows]


def conversations(folder: Path) -> list[Sample]:
    """What agents say and read, which the documents lack: English, logs and listings."""
    texts: dict[str, None] = {}
    json.loads(
        "["
        + ",".join((folder / "conversations.jsonl").read_text("utf-8").strip().split("\n"))
        + "]",
        object_hook=lambda node: texts.update(
            {value[:4000]: None for value in node.values() if isinstance(value, str)}
        ),
    )
    long = [text for text in texts if len(text) > 500]
    return [Sample("agents", text) for text in long[:: 1 + len(long) // 400]]


def requests(folder: Path) -> list[Sample]:
    """The messages and tools of recorded requests, run together since they are short."""
    texts: dict[str, dict[str, None]] = {"messages": {}, "tools": {}}
    for row in recorded_usage.read(folder, held_out=False):
        said = row.request.conversation
        parts = (part for message in said.messages for part in message.parts)
        texts["messages"].update({part.text: None for part in parts if type(part) is Text})
        texts["tools"].update({tool_as_json(tool).text: None for tool in said.tools})
    joined = {kind: " ".join(found) for kind, found in texts.items()}
    return [
        Sample(kind, text[at : at + 1000])
        for kind, text in joined.items()
        for at in range(0, len(text), 1000)
    ]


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
    nested = [{"id": record["total"], "of": [record["open"], [None, 1]]} for record in records]
    styles = ({}, {"indent": 2}, {"separators": (",", ":")}, {"ensure_ascii": False})
    return [
        *(Sample("odd", text) for text in texts),
        *(Sample(RANDOM_SCRIPT, "".join(chance.choices(script, k=3000))) for script in _SCRIPTS),
        *(
            Sample("json", json.dumps(value, **style))
            for style in styles
            for value in (records, nested)
        ),
    ]
