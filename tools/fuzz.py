"""Coverage-guided fuzzing of the parsers that we wrote. It needs `pip install atheris`.

python -m tools.fuzz {requests,streams,errors,gguf,contracts,sheets,calls} SECONDS

Any error but our own is a finding. The first input to meet each is kept in `.fuzz/`.
"""

import json
import random
import sys
import tempfile
import traceback
from contextlib import suppress
from datetime import date
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["cabida"]):
    from cabida import CabidaError, jsonio
    from cabida.cli.output_files import read_json_outputs
    from cabida.config.contract_files import SHIPPED, load_contract
    from cabida.contracts import Contract, generation
    from cabida.contracts.overview import list_fields
    from cabida.core.events import Failed, reply_events
    from cabida.files import decode
    from cabida.listings.checks import ShopSheet
    from cabida.tokenizers.loader import load_tokenizer
    from cabida.toolcalls.recovery import Context, read_failed_generation, read_reasoning
    from cabida.wire import bodies, charges
    from cabida.wire.codecs import CODECS
    from cabida.wire.failures import classify

import gguf

from tests.support import text_calls
from tests.support.wire import damage, samples
from tests.support.wire.errors import GEMINI, LLAMA

FOLDER, TODAY = Path(".fuzz"), date(2026, 1, 1)
SCRATCH = Path(tempfile.mkdtemp(), "model.gguf")
PRICED = Contract.parse(
    "name: {max_chars: 9}\nprice: {type: number}\nsizes: {items: {type: number}}"
)


def requests(data):
    body = bodies.read(data, "")
    for api in CODECS:
        damage.use_request(api, body)
    if isinstance(body, dict):
        charges.dearest_usages(body, 1, 1)


def streams(data):
    cut = len(data) // 2
    for api in CODECS:
        events = [e for e in samples.read(api, data[:cut], data[cut:]) if not isinstance(e, Failed)]
        for target in CODECS:
            samples.written(target, events)
        with suppress(CabidaError):
            damage.use_reply(api, jsonio.loads(data))


def errors(data):
    for status in (400, 429, 500):
        classify(status, {}, data)


def gguf_file(data):
    SCRATCH.write_bytes(data)
    load_tokenizer(str(SCRATCH)).as_gguf().tokenizer.count("ab a\n<s>é")


def contracts(data):
    contract = Contract.parse(data.decode(errors="replace"))
    generation.instructions(contract), generation.output_format(contract)
    for value in ("A b", 1, ["a", "a"], {"a": None}):
        contract.check({each.name: value for each in list_fields(contract)}, TODAY)


def sheets(data):
    text = decode(data, "it")
    for contract in (ETSY, PRICED):
        is_json = text.startswith(("{", "["))
        records = (
            read_json_outputs(text, "it")
            if is_json
            else ShopSheet(text, "it", list_fields(contract)).records()
        )
        for each in records:
            contract.check(each.output, TODAY)


def calls(data):
    """The first byte chooses the dialect and the cuts. What follows a form feed is a result."""
    text, *results = data[1:].decode(errors="replace").split("\f")
    seed = sum(data[:1])
    dialect = text_calls.derive_made_up(MADE_UP[seed % len(MADE_UP)]) if seed % 5 else None
    context = Context(text_calls.OFFER, dialect, results)
    answer = text_calls.read_both_ways(text, context, random.Random(seed), cut_off=seed > 200)
    failed = read_failed_generation(text, context)
    for name, arguments in text_calls.list_calls(
        (*answer.calls, *failed.calls, *read_reasoning(text, context))
    ):
        assert name in context.offer.tools
        assert isinstance(arguments, dict)


def list_call_seeds():
    for call in text_calls.TAGGED + text_calls.BARE:
        yield f"\0<think>Hm.</think>So.\n{call}".encode()
        yield f"\0```\n{call}\n```\f 1\t{call}".encode()
    for seed in range(60):
        turn = text_calls.render_made_up(MADE_UP[seed % len(MADE_UP)], text_calls.CALLS)
        yield bytes([seed]) + turn.encode()


def tiny_gguf(model):
    writer = gguf.GGUFWriter(SCRATCH, "llama")
    writer.add_tokenizer_model(model)
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(["<unk>", "<s>", "</s>", "a", "b", "ab", "▁"])
    writer.add_token_types([2, 3, 3, 1, 1, 1, 1])
    writer.add_token_scores([0.0, 0.0, 0.0, -1.0, -2.0, -3.0, -4.0])
    writer.add_token_merges(["a b"])
    writer.add_bos_token_id(1)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return SCRATCH.read_bytes()


ETSY = load_contract("etsy")
MADE_UP = list(text_calls.DIALECTS)
TARGETS = {
    "calls": (calls, list_call_seeds),
    "requests": (requests, lambda: map(jsonio.dumps, samples.REQUESTS.values())),
    "streams": (
        streams,
        lambda: [
            *(samples.written(api, reply_events(samples.REPLY)) for api in CODECS),
            *(jsonio.dumps(each.encode_reply(samples.REPLY, 1)) for each in CODECS.values()),
        ],
    ),
    "errors": (errors, lambda: map(jsonio.dumps, (GEMINI, LLAMA))),
    "gguf": (gguf_file, lambda: map(tiny_gguf, ("gpt2", "llama"))),
    "contracts": (
        contracts,
        lambda: [
            *(each.read_bytes() for each in SHIPPED.glob("*.md")),
            *(
                each.partition("```")[0].encode()
                for each in Path("docs/contracts.md").read_text().split("```yaml\n")[1:]
            ),
        ],
    ),
    "sheets": (
        sheets,
        lambda: [
            b'TITLE,DESCRIPTION,TAGS,CURRENCY_CODE,IMAGE1\nFox,"A\nfox","a_b,c",USD,x\n',
            b"sep=;\nname;price;sizes\nPrint;1.999,50 \xe2\x82\xac;12,5|3\n",
            b'{"name": "a", "price": 1}\n[{"tags": []}]\n',
        ],
    ),
}


def mutated(data, most, seed):
    """Bytes changed at random are seldom JSON, so a value in a line is often changed whole."""
    rng, lines = random.Random(seed), data.split(b"\n")
    at = rng.randrange(len(lines))
    opening, brace, rest = lines[at].partition(b"{")
    with suppress(ValueError, RecursionError):
        if rng.random() < 0.6:
            value = json.loads(brace + rest)
            nodes = [*nested(value)]
            odd = rng.choice(rng.choice([damage.ODD, nodes]))
            lines[at] = opening + json.dumps(rng.choice([*damage.damaged(value, odd)])).encode()
            return b"\n".join(lines)[:most]
    return atheris.Mutate(data, most)


def nested(value):
    yield value
    for each in value.values() if isinstance(value, dict) else value if type(value) is list else ():
        yield from nested(each)


def main():
    if len(sys.argv) != 3 or sys.argv[1] not in TARGETS:
        sys.exit(__doc__)
    name, met = sys.argv[1], set()
    (use, seeds), corpus = TARGETS[name], FOLDER / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (corpus / f"seed{number}").write_bytes(seed)

    def one(data):
        try:
            use(data)
        except CabidaError:
            pass
        except BaseException as error:  # A panic in Rust is no Exception.
            ours = [
                f for f in traceback.extract_tb(error.__traceback__) if "site-" not in f.filename
            ]
            place = (
                f"{name}-{type(error).__name__}-{Path(ours[-1].filename).stem}-{ours[-1].lineno}"
            )
            if place not in met:
                met.add(place)
                (FOLDER / place).write_bytes(data)
                print(f"FOUND {place}: {str(error)[:200]}", flush=True)

    flags = [f"-max_total_time={sys.argv[2]}", "-timeout=20", f"-artifact_prefix={FOLDER}/"]
    atheris.Setup([name, str(corpus), "-max_len=8192", *flags], one, custom_mutator=mutated)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
