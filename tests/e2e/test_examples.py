"""The programs in `examples/` do what they say."""

import csv
import json
import re
import runpy
from pathlib import Path

from tests.support.needs import ROOT
from tests.support.requests import smol
from tests.support.upstream import completion

EXAMPLES = ROOT / "examples"


def find_payments(seen):
    text = next(message for message in seen.body["messages"] if message["role"] == "user")[
        "content"
    ]
    found = re.findall(r"(=?Firm \d+, Ltd) paid (\d+)", text)
    rows = [{"payer": payer, "amount": int(amount)} for payer, amount in found]
    return completion("No." if "smudged" in text else json.dumps({"items": rows}))


def test_a_folder_of_long_documents_becomes_one_table(upstream, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    upstream.default = find_payments
    local = smol(upstream, price={"input": 10, "output": 10})
    Path("cabida.yaml").write_text(json.dumps({"deployments": {"local": local}}))
    filler = "The tide came in, and then it went out again. " * 9
    Path("a.txt").write_text("".join(f"Firm {n}, Ltd paid {n}. {filler}\n\n" for n in range(100)))
    Path("b.txt").write_text("This page is smudged.")
    Path("c.MD").write_text("=Firm 7, Ltd paid 5.", encoding="utf-8-sig")

    runpy.run_path(str(EXAMPLES / "tabulate.py"))["main"](".")

    out, err = capsys.readouterr()
    assert list(csv.reader(out.splitlines())) == [
        ["file", "payer", "amount"],
        *(["a.txt", f"Firm {n}, Ltd", f"{n}.0"] for n in range(100)),
        ["c.MD", "'=Firm 7, Ltd", "5.0"],
    ]
    assert err.startswith("b.txt, part 1: ") and re.search(r"Cost: \$0\.[1-9]", err)
    assert len(upstream.calls) > 20
