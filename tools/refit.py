"""Refit the numbers behind hosted models' counts, and print them beside those in the source.

    python -m tools.refit families
    python -m tools.refit weights [--cover-all] [--kind KIND] [--write [FILE]]

The recordings are read from $CABIDA_RECORDINGS, and their held-out rows are not used, unless
--cover-all has the upper weights cover those documents.
Claude's figures need ctok, and so Python 3.12.
Keep new numbers only if tests/counting/hosted still passes, which judges them on those rows.

`families` gives two figures for each entry of `families.py` that a recording exercises: the likely
value with the least relative error, and the least upper value at which the bound holds for every
fitted row. Many rest on a row or two, and the providers' guides outrank them, so the file is edited
by hand. It also fits an image patch's cost, though no fitted recording has such an image.

`weights` fits the likely weights by least squares on relative error, and the upper ones by a linear
program, so that they cover every sample of 100 tokens or more. The samples are documents that
Anthropic counted, agents' conversations, recorded requests, and generated JSON, numbers, encodings
and random characters.

`weights --cover-all --write` gives Claude's two sets byte for byte. It cannot give the shipped
`large` and `any`, whose samples were not kept. A refit of those covers more rare languages but is
looser on prose, so it is not shipped. The shipped bounds hold on all 599 held-out programs, but not
on each of 155 translations. `large` falls short on 1 for `o200k_base` (by 2%) and on 4 for DeepSeek
(by up to 15%). `any` falls short on 1 each for DeepSeek and `cl100k_base` (by up to 4%), and on 4
for SmolLM2 (by up to 19%).
"""

import argparse
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from cabida.counting.hosted import weights as shipped
from cabida.counting.hosted.features import FEATURES
from cabida.counting.hosted.framing import ProtocolFraming
from cabida.counting.hosted.weights import Weights
from cabida.tokenizers.loader import load_tokenizer
from tests.support import recordings
from tests.support.counting import counters, recorded_usage
from tests.support.models.model_server import MODELS
from tools.fitting import families, texts, weights
from tools.fitting.texts import CLAUDE, FINER_CLAUDE, Sample
from tools.fitting.weights import TokenCount

WEIGHTS_FILE = Path(shipped.__file__).with_suffix(".json")
SHIPPED = {
    "large": shipped.LARGE,
    "claude": shipped.CLAUDE,
    "finer_claude": shipped.FINER_CLAUDE,
    "any": shipped.ANY,
}


def by_tiktoken(name: str) -> TokenCount:
    encode = counters.encoding(name).encode_ordinary
    return lambda sample: len(encode(sample.text))


def by_tokenizer(source: str) -> TokenCount:
    count = load_tokenizer(source).tokenizer.count
    return lambda sample: count(sample.text)


def by_claude(model: str) -> TokenCount:
    """Anthropic's count where one was recorded, and otherwise ctok's."""
    from ctok import token_count

    family = counters.hosted(model).get_family(ProtocolFraming())
    framing = family.request[0] + family.message[0]
    return cache(
        lambda sample: (
            (sample.reported.get(model) or token_count(sample.text, family.ctok)) - framing
        )
    )


def fit_weights(kind: str, samples: Sequence[Sample], options: argparse.Namespace) -> Weights:
    if kind.endswith("claude"):
        near = covered = [by_claude(CLAUDE if kind == "claude" else FINER_CLAUDE)]
    else:
        near = covered = [by_tiktoken("o200k_base"), *map(by_tokenizer, options.large)]
    if kind == "any":
        near = [*near, by_tiktoken("cl100k_base")]
        covered = [*near, *map(by_tokenizer, options.small or [MODELS["chat"]])]
    usual = [sample for sample in samples if sample.kind != texts.RANDOM_SCRIPT]
    if options.cover_all:
        samples = [*samples, *texts.documents(recordings.folder("claude-counts"), held_out=True)]
    return weights.fit(weights.rows(usual, near), weights.rows(samples, covered))


def report_weights(options: argparse.Namespace) -> None:
    samples = [
        *texts.documents(recordings.folder("claude-counts")),
        *texts.conversations(recordings.folder("conversations")),
        *texts.requests(recordings.folder("usage")),
        *texts.generated(),
    ]
    kinds = options.kind or ("claude", "finer_claude")
    fitted = {kind: fit_weights(kind, samples, options) for kind in kinds}
    print("| Vocabulary | Feature | Source: likely, most | Refitted |\n|---|---|---|---|")
    for kind, found in fitted.items():
        for name, *figures in zip(FEATURES, *SHIPPED[kind], *found, strict=True):
            print("| {} | {} | {:.2f}, {:.2f} | {:.2f}, {:.2f} |".format(kind, name, *figures))
    if options.write:
        options.write.write_text(weights.as_json(SHIPPED | fitted), "utf-8")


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


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["families", "weights"])
    parser.add_argument("--kind", action="append", choices=SHIPPED, help="by default Claude's two")
    parser.add_argument("--cover-all", action="store_true", help="the held-out documents too")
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
