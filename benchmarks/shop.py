"""How long each page takes in a shop of 1,000 pieces, each with a picture of 250 kB.

python -m benchmarks.shop [PIECES]
"""

import random
import statistics
import sys
import tempfile
import time
from contextlib import closing

from cabida.contracts import Outcome
from cabida.listings.store.drafts import DraftStore
from cabida.listings.store.rows import Draft, DraftRun
from cabida.listings.writer import NO_USAGE
from cabida.store.database import Database
from tests.support.gateway import gateway_process
from tests.support.listings.samples import listing
from tests.support.listings.workbench import answer, seeing
from tests.support.upstream import Scripted

TARGET_MS = 300
ROUNDS = 10
PAGES = (
    *("/drafts", "/drafts?page=40", "/drafts?view=list", "/drafts?show=work"),
    *("/drafts?q=fox+print", "/drafts/template", "/rules"),
)
WORDS = "fox owl hare wren moon hill river birch pine coast dusk dawn snow fern moth reed".split()  # noqa: SIM905


def fill(folder: str, count: int) -> str:
    """Store pieces, of which one in ten has an error and one in twenty has failed."""
    chance = random.Random(1)
    with closing(Database(f"sqlite:///{folder}/cabida.db")) as database:
        store = DraftStore(database)
        for number in range(count):
            output = listing(
                title=f"{' '.join(chance.sample(WORDS, 9)).title()} Print {number}"
                + " $" * (number % 10 == 3),
                tags=[f"{word} {chance.choice(WORDS)}" for word in chance.sample(WORDS, 13)],
                description=f"{' '.join(chance.choices(WORDS, k=100))}.\n\n[[PRACTICAL_BLOCK]]",
            )
            outcome = Outcome(status="valid", output=output, attempts=1).to_json()
            run = (
                DraftRun(outcome=outcome, usage=NO_USAGE) if number % 20 else DraftRun(problem="No")
            )
            draft = Draft(
                contract="etsy", file=f"art/{number}.tif", original="TIFF, 4,800 × 6,000 pixels"
            )
            last = store.record(draft, [chance.randbytes(250_000)], run).id
    return last


def main(count: int) -> int:
    with tempfile.TemporaryDirectory() as folder, Scripted(answer()) as upstream:
        last = fill(folder, count)
        with gateway_process(folder, deployments={"vision": seeing(upstream)}) as gateway:
            http = gateway.http

            def load(path: str) -> float:
                began = time.perf_counter()
                http.get(path).raise_for_status()
                return (time.perf_counter() - began) * 1000

            print(f"at once after the start: {load('/drafts'):.0f} ms")
            http.post("/drafts/template", files={"file": ("t.csv", "Title,URL handle,SKU,Price")})
            own = {"PRACTICAL_BLOCK": "Matte paper", "sizes": "8x10 in = 18, A4 = 20, A3 = 30"}
            http.post("/rules/own", data=own)
            print(f"at once after a change to the rules: {load('/drafts'):.0f} ms")
            slowest = 0.0
            for path in PAGES:
                times = []
                for number in range(ROUNDS):
                    # Each load follows an edit, as it does in a seller's sitting.
                    edit = {"field": "title", "text": f"Fox {path} {number}"}
                    http.post(f"/drafts/{last}/edit", json=edit).raise_for_status()
                    times.append(load(path))
                slowest = max(slowest, *times)
                print(
                    f"{path}: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms"
                )
            began = time.perf_counter()
            for number in range(ROUNDS):
                http.post(f"/drafts/{last}/edit", json={"field": "title", "text": str(number)})
            print(f"an edit: mean {(time.perf_counter() - began) * 1000 / ROUNDS:.0f} ms")
    return int(slowest >= TARGET_MS)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000))
