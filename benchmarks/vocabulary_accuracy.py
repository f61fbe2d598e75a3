"""Compare counts with real llama.cpp's and real Ollama's, on hollow models of real vocabularies.

    python -m benchmarks.vocabulary_accuracy llama.cpp|ollama [NAME ...] [--seed N] [--number N]

llama.cpp is counted offline, from the published files and from the GGUF file. A name for Ollama
may end in `:ARCHITECTURE`, which makes it run its own tokenizer. Each family's chat template, and
the documents, come from $CABIDA_RECORDINGS where it has them. The exit status is 1 if any count is
falsely exact, under its bound, or wrongly refused.

On llama.cpp each vocabulary gets 100 made-up requests, 100 documents (the Universal Declaration of
Human Rights in many languages, and Rosetta Code) and the chat format's edge cases. Ollama is slow
to ask, so its figures are from `--number 15 --no-edge-cases`, or 10. Requests that the engine
refuses are left out. The scores of Gemma 3, and of one Llama 2, are made up from the order of the
ids.
"""

import argparse
import gzip
import json
import random
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.template_accuracy import COLUMNS, FAULTS
from tests.support import recordings
from tests.support.counting import template_counts
from tests.support.counting.further_requests import REQUESTS, chat, turn
from tests.support.counting.varied_requests import requests
from tests.support.models import hollow_model, ollama_server, vocabularies

TEMPLATES = {
    "qwen3": "Qwen-Qwen3-0.6B",
    "qwen35": "Qwen3.5-4B",
    "llama3_1": "meta-llama-Llama-3.1-8B-Instruct",
    "gptoss": "openai-gpt-oss-120b",
    "deepseek_v3": "deepseek-ai-DeepSeek-V3.1",
    "gemma3": None,
    "gemma-4": "google-gemma-4-31B-it",
    "llama2": "unsloth-mistral-Devstral-Small-2507",
    "tekken": "mistralai-Mistral-Nemo-Instruct-2407",
    "mistral_v3": "mistralai-Mistral-Nemo-Instruct-2407",
    "mistral_v7": "Mistral-Small-3.2-24B-Instruct-2506",
    "phi-3": "microsoft-Phi-3.5-mini-instruct",
}
"""None for the model's own. Any other vocabulary takes Qwen3's."""
PUBLISHED = (*vocabularies.FROM_NPM, *vocabularies.FROM_MISTRAL)
OWN_CODE = ("qwen3:qwen3", "gptoss:gptoss", "tekken:mistral3", "gemma3:gemma3", "gemma-4:gemma4")


def documents(seed: int, number: int) -> dict[str, dict]:
    """Other people's prose and programs, where the recordings are at hand."""
    if not (path := recordings.folder("claude-counts") / "texts.jsonl.gz").exists():
        return {}
    texts = [json.loads(line)["text"] for line in gzip.decompress(path.read_bytes()).splitlines()]
    chosen = random.Random(seed).sample(range(len(texts)), number)
    return {f"document-{at}": chat(turn("user", texts[at][:3000])) for at in chosen}


def on_llama_cpp(name: str, bodies: dict[str, dict]) -> Iterator[tuple[str, Counter]]:
    weights, wanted = hollow_model.weights(name), TEMPLATES.get(name, TEMPLATES["qwen3"])
    file = wanted and recordings.folder("templates") / "jinja" / f"{wanted}.jinja"
    with TemporaryDirectory() as folder:
        if file and not file.exists():
            file = Path(folder, "qwen3.jinja")
            file.write_text(vocabularies.metadata("qwen3")["tokenizer.chat_template"], "utf-8")
        with hollow_model.served(*template_counts.template_flags(file), model=weights) as url:
            rows = list(template_counts.from_llama_server(url, file, bodies))
        for kind, source in (("published", vocabularies.folder(name)), ("GGUF", weights)):
            if source:
                yield f"{name}, {kind}", template_counts.score(rows, source)["llama.cpp"]


def on_ollama(name: str, bodies: dict[str, dict]) -> Iterator[tuple[str, Counter]]:
    with ollama_server.served(16_384) as ollama:
        ollama.create("hollow", hollow_model.weights(*name.split(":")), ollama_server.TEMPLATE)
        yield name, template_counts.on_ollama(ollama.url, "hollow", bodies)


ENGINES = {
    "llama.cpp": (on_llama_cpp, (*PUBLISHED, *vocabularies.FROM_LLAMA_CPP)),
    "ollama": (on_ollama, (*PUBLISHED, *OWN_CODE)),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=ENGINES)
    parser.add_argument("names", nargs="*", help="vocabularies; by default all")
    parser.add_argument("--seed", type=int, default=2026)
    parser.add_argument(
        "--number", type=int, default=100, help="of made-up requests, and documents"
    )
    parser.add_argument("--no-edge-cases", action="store_true", help="of the chat format")
    options = parser.parse_args()
    compare, names = ENGINES[options.engine]
    bodies = requests(options.seed, options.number) | documents(options.seed, options.number)
    bodies |= {} if options.no_edge_cases else REQUESTS
    print(f"{'':24}" + "".join(f"{column:>17}" for column in COLUMNS))
    faults = 0
    for name in options.names or names:
        for label, tally in compare(name, bodies):
            print(f"{label:24}" + "".join(f"{tally[each]:>17,}" for each in COLUMNS), flush=True)
            faults += sum(tally[fault] for fault in FAULTS)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
