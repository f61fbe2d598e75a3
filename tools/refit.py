"""Refit the numbers behind hosted models' counts, and print them beside those in the source.

    python -m tools.refit families
    python -m tools.refit weights [--large TOKENIZER] [--small TOKENIZER] [--write [FILE]]

The recordings are read from $CABIDA_RECORDINGS, and their held-out rows are never used.
Keep new numbers only if tests/counting/hosted still passes, which judges them on those rows.
"""

import argparse
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import median

from cabida.assets.tokenizers import load_tokenizer
from cabida.counting.hosted import weights as shipped
from cabida.counting.hosted.features import FEATURES
from cabida.counting.hosted.weights import Weights
from tools import counters, recorded_usage, recordings
from tools.fitting import families, texts, weights
from tools.fitting.texts import CLAUDE, FINER_CLAUDE, Sample
from tools.fitting.weights import TokenCount
from tools.model_server import MODELS

WEIGHTS_FILE = Path(shipped.__file__).with_suffix(".json")
SHIPPED = {"large": shipped.LARGE, "claude": shipped.CLAUDE, "any": shipped.ANY}


def by_tiktoken(name: str) -> TokenCount:
    encode = counters.encoding(name).encode_ordinary
    return lambda sample: len(encode(sample.text))


def by_tokenizer(source: str) -> TokenCount:
    count = load_tokenizer(source).tokenizer.count
    return lambda sample: count(sample.text)


@cache
def _framing(model: str) -> int:
    family = counters.hosted(model).families["messages"]
    return family.request[0] + family.message[0]


def by_claude(sample: Sample, model: str = CLAUDE) -> int | None:
    return sample.reported[model] - _framing(model) if sample.reported else None


def fit_weights(
    samples: Sequence[Sample], large: Sequence[TokenCount], small: Sequence[TokenCount]
) -> dict[str, Weights]:
    large = [by_tiktoken("o200k_base"), *large]
    cl100k = by_tiktoken("cl100k_base")

    def claude(sample: Sample) -> int | None:
        """The generated texts have no recorded count, so the nearest vocabulary stands in."""
        return by_claude(sample) or cl100k(sample)

    plans = {
        "large": (large, large),
        "claude": ([claude], [claude, cl100k]),
        "any": ([*large, cl100k], [*large, cl100k, claude, *small]),
    }
    return {
        kind: weights.fit(weights.rows(samples, near), weights.rows(samples, covered))
        for kind, (near, covered) in plans.items()
    }


def report_weights(options: argparse.Namespace) -> None:
    samples = texts.documents(recordings.folder("claude-counts")) + texts.generated()
    large = [by_tokenizer(source) for source in options.large]
    small = [by_tokenizer(source) for source in options.small or [MODELS["chat"]]]
    fitted = fit_weights(samples, large, small)
    print("| Vocabulary | Feature | Source: likely, most | Refitted |\n|---|---|---|---|")
    for kind, found in fitted.items():
        for name, *figures in zip(FEATURES, *SHIPPED[kind], *found, strict=True):
            print("| {} | {} | {:.2f}, {:.2f} | {:.2f}, {:.2f} |".format(kind, name, *figures))
    if options.write:
        options.write.write_text(weights.as_json(fitted), "utf-8")


def report_families() -> None:
    rows = list(recorded_usage.read(recordings.folder("usage"), held_out=False))
    print("| Models | Figure | Rows | Source: likely, most | Refitted likely | Most needed |")
    print("|---|---|---|---|---|---|")
    for models, name, used, source, likely, needed in families.figures(rows):
        print(f"| {models} | {name} | {used} | {source[0]}, {source[1]} | {likely} | {needed} |")
    print()
    if not (multipliers := families.image_multipliers(rows)):
        print("No fitted recording has an image that is charged by the patch.")
    for model, (source, found) in multipliers.items():
        print(f"Tokens an image patch, {model}: {source:.2f} in the source, {found:.2f} fitted")
    documents = texts.documents(recordings.folder("claude-counts"))
    source = counters.hosted(FINER_CLAUDE).families["messages"].estimator.scale
    found = median(by_claude(each, FINER_CLAUDE) / by_claude(each) for each in documents)
    print(f"Scale of Claude's finer vocabulary: {source:.2f} in the source, {found:.2f} fitted")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["families", "weights"])
    tokenizers = {"action": "append", "default": [], "metavar": "TOKENIZER"}
    parser.add_argument("--large", **tokenizers, help="a hub name or folder, beside o200k_base")
    parser.add_argument("--small", **tokenizers, help="for unknown models; by default SmolLM2's")
    parser.add_argument("--write", nargs="?", const=WEIGHTS_FILE, type=Path, metavar="FILE")
    options = parser.parse_args(arguments)
    try:
        if options.what == "weights":
            report_weights(options)
        else:
            report_families()
    except FileNotFoundError as error:
        parser.error(f"{error.filename} is absent; CABIDA_RECORDINGS names the recordings' folder")


if __name__ == "__main__":
    main()
