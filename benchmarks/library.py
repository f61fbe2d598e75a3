"""How `split`'s time and `map`'s memory grow: `python -m benchmarks.library [split|map]`."""

import random
import sys
import tempfile
import time
from pathlib import Path

import psutil
from pydantic import BaseModel

from cabida.testing import fake
from tests.support.programs import SMOL

ITEMS = 100_000


class Parties(BaseModel):
    names: list[str]


def write_prose(size):
    """No sentence comes twice, so no cache of counts helps."""
    rng, lines, length = random.Random(size), [], 0
    words = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text().split()
    words = [word.lower() for word in words if word.isalpha()]
    while length < size:
        sentence = " ".join(rng.choices(words, k=rng.randint(6, 30))).capitalize()
        lines.append(sentence + rng.choice([". ", ". ", ". ", ".\n\n"]))
        length += len(lines[-1])
    return "".join(lines)[:size]


def measure_split():
    for window in (4096, 128_000):
        with fake(window=window, tokenizer=SMOL) as gate:
            gate.split("Load the tokenizer.", contract=Parties)
            for size in (1_000_000, 10_000_000):
                text = write_prose(size)
                began = time.process_time()
                parts = gate.split(text, prompt="List the parties.", contract=Parties)
                seconds = time.process_time() - began
                assert "".join(parts) == text
                print(
                    f"window {window}, {size} characters: {len(parts)} parts, {seconds:.1f} CPU s"
                )


def measure_map():
    """The second pass resumes every item."""
    with tempfile.TemporaryDirectory() as folder, fake(lambda _: Parties(names=["Lee"])) as gate:
        for name in ("sent", "resumed"):
            texts = (f"Document {n}. " + "word " * 200 for n in range(ITEMS))
            options = {"budget_usd": 1, "resume": Path(folder, "job.jsonl")}
            began, sizes = time.process_time(), []
            for item in gate.map(texts, contract=Parties, **options):
                assert item.parsed and item.resumed == (name == "resumed")
                gate.requests.clear()
                if (item.index + 1) % (ITEMS // 10) == 0:
                    sizes.append(psutil.Process().memory_info().rss >> 20)
            each = (time.process_time() - began) / ITEMS * 1000
            print(f"{name}: {each:.2f} CPU ms an item; MiB after each {ITEMS // 10}: {sizes}")


if __name__ == "__main__":
    for wanted in sys.argv[1:] or ("split", "map"):
        {"split": measure_split, "map": measure_map}[wanted]()
