"""Make one table of the payments that a folder of long documents speaks of.

    python examples/tabulate.py FOLDER [MODEL] > payments.csv

MODEL is a name such as gpt-4o-mini, with its key in the environment, or one from cabida.yaml.
"""

import csv
import sys
from pathlib import Path

from pydantic import BaseModel

import cabida

KINDS = (".txt", ".md", ".pdf")
PROMPT = "List every payment in this text."


class Payment(BaseModel):
    payer: str
    amount: float


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def main(folder: str, model: str | None = None) -> None:
    table, cost = csv.writer(sys.stdout, lineterminator="\n"), 0.0
    table.writerow(["file", *Payment.model_fields])
    with cabida.SyncCabida(model=model) as gate:
        for file in sorted(f for f in Path(folder).iterdir() if f.suffix.lower() in KINDS):
            parts = gate.split(file, prompt=PROMPT, contract=list[Payment])
            for item in gate.map(parts, prompt=PROMPT, contract=list[Payment]):
                cost += item.cost_usd
                if item.error:
                    print(f"{file.name}, part {item.index + 1}: {item.error}", file=sys.stderr)
                for row in item.parsed or []:
                    table.writerow([as_text(file.name), as_text(row.payer), row.amount])
    print(f"Cost: ${cost:.4f}", file=sys.stderr)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (cabida.CabidaError, OSError) as error:
        sys.exit(str(error))
