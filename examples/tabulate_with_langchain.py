"""`tabulate.py` as it is written with LangChain, which must be told the window and the prices.

pip install langchain-openai langchain-text-splitters pypdf
python examples/tabulate_with_langchain.py FOLDER MODEL WINDOW INPUT_PRICE OUTPUT_PRICE
"""

import csv
import json
import sys
from pathlib import Path

from langchain_core.callbacks import get_usage_metadata_callback
from langchain_openai import ChatOpenAI
from langchain_text_splitters import RecursiveCharacterTextSplitter
from pydantic import BaseModel
from pypdf import PdfReader

KINDS = (".txt", ".md", ".pdf")
PROMPT = "List every payment in this text."


class Payment(BaseModel):
    payer: str
    amount: float


class Payments(BaseModel):
    items: list[Payment]


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def read_document(file: Path) -> str:
    if file.suffix.lower() == ".pdf":
        return "\n\n".join(page.extract_text() for page in PdfReader(file).pages)
    return file.read_text("utf-8-sig")


def main(folder: str, model: str, window: str, input_price: str, output_price: str) -> None:
    table, answer = csv.writer(sys.stdout, lineterminator="\n"), min(4096, int(window) // 4)
    table.writerow(["file", *Payment.model_fields])
    chat = ChatOpenAI(model=model, max_tokens=answer)
    extract = chat.with_structured_output(Payments).with_retry(stop_after_attempt=2)
    fixed = chat.get_num_tokens(PROMPT + json.dumps(Payments.model_json_schema()))
    splitter = RecursiveCharacterTextSplitter(
        chunk_size=int(window) - answer - fixed - 256,
        chunk_overlap=0,
        length_function=chat.get_num_tokens,
    )
    with get_usage_metadata_callback() as meter:
        for file in sorted(f for f in Path(folder).iterdir() if f.suffix.lower() in KINDS):
            parts = [f"{PROMPT}\n\n{p}" for p in splitter.split_text(read_document(file))]
            answers = extract.batch(parts, {"max_concurrency": 8}, return_exceptions=True)
            for number, found in enumerate(answers, 1):
                if isinstance(found, Exception):
                    print(f"{file.name}, part {number}: {found}", file=sys.stderr)
                    continue
                for row in found.items:
                    table.writerow([as_text(file.name), as_text(row.payer), row.amount])
    cost = sum(
        usage["input_tokens"] * float(input_price) + usage["output_tokens"] * float(output_price)
        for usage in meter.usage_metadata.values()
    )
    print(f"Cost: ${cost / 1e6:.4f}", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
