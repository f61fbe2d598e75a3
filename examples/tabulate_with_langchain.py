"""`tabulate.py` as it is written with LangChain, which must be told the window and the prices.

pip install langchain-openai langchain-text-splitters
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

PROMPT = "List every payment in this text."


class Payment(BaseModel):
    payer: str
    amount: float


class Payments(BaseModel):
    items: list[Payment]


def main(folder: str, model: str, window: str, input_price: str, output_price: str) -> None:
    table, answer = csv.writer(sys.stdout), min(4096, int(window) // 4)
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
        for file in sorted(Path(folder).glob("*.txt")):
            parts = [f"{PROMPT}\n\n{p}" for p in splitter.split_text(file.read_text("utf-8-sig"))]
            answers = extract.batch(parts, {"max_concurrency": 8}, return_exceptions=True)
            for number, found in enumerate(answers, 1):
                if isinstance(found, Exception):
                    print(f"{file.name}, part {number}: {found}", file=sys.stderr)
                else:
                    table.writerows([file.name, row.payer, row.amount] for row in found.items)
    cost = sum(
        usage["input_tokens"] * float(input_price) + usage["output_tokens"] * float(output_price)
        for usage in meter.usage_metadata.values()
    )
    print(f"Cost: ${cost / 1e6:.4f}", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
