"""How often real SmolVLM-256M meets the unaltered Etsy contract, before and after the retry.

python -m benchmarks.draft_pass_rate [PIECES]
"""

import json
import sys
import tempfile
import time
from collections import Counter

from tests.support.gateway import cli, write_config
from tests.support.listings.artwork import landscape
from tests.support.models.model_server import served


def main(count: int) -> None:
    flags = ("--ctx-size", 4096, "--parallel", 1, "--seed", 1, "--threads", 1)
    with tempfile.TemporaryDirectory() as folder, served("vision", *flags) as url:
        for number in range(count):
            landscape(number).write_to_file(f"{folder}/{number}.png")
        vision = {"engine": "llama.cpp", "base_url": url, "image_tokens": 160}
        write_config(folder, deployments={"vision": vision}, drafts={"max_output_tokens": 500})
        began = time.monotonic()
        done = cli("draft", "etsy", ".", "--json", cwd=folder)
    pieces = [json.loads(line) for line in done.stdout.splitlines()]
    valid = [piece for piece in pieces if piece["status"] == "valid"]
    print(f"{len(pieces)} pieces in {time.monotonic() - began:.0f} s")
    print("valid at the first attempt:", sum(piece["attempts"] == 1 for piece in valid))
    print("valid after the retry:", len(valid))
    print("retried:", sum(piece["attempts"] == 2 for piece in pieces))
    print("results:", dict(Counter(piece["cause"] or piece["status"] for piece in pieces)))
    for piece in pieces:
        rules = sorted({error["rule"] for error in piece["errors"]})
        print(f"  {piece['file']}: {(piece['stop_reason'] or piece['error'] or rules)!s:.150}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 6)
