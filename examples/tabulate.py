"""Make one table of the payments that a folder of long documents speaks of.

    python examples/tabulate.py FOLDER [MODEL] > payments.csv

MODEL is a name such as gpt-4o-mini, with its key in the environment, or one from cabida.yaml.
"""

import csv
import sys
from pathlib import Path

from pydantic import BaseModel

import cabida

PROMPT = "List every payment in this text."


class Payment(BaseModel):
    payer: str
    amount: float


def main(folder: str, model: str | None = None) -> None:
    table, cost = csv.writer(sys.stdout), 0.0
    table.writerow(["file", *Payment.model_fields])
    with cabida.SyncCabida(model=model) as gate:
        for file in sorted(Path(folder).glob("*.txt")):
            parts = gate.split(file.read_text("utf-8-sig"), prompt=PROMPT, contract=list[Payment])
            for item in gate.map(parts, prompt=PROMPT, contract=list[Payment]):
                cost += item.cost_usd
                if item.error:
                    print(f"{file.name}, part {item.index + 1}: {item.error}", file=sys.stderr)
                table.writerows([file.name, row.payer, row.amount] for row in item.parsed or [])
    print(f"Cost: ${cost:.4f}", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
