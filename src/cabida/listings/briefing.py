"""What a model is told about one piece, beside the contract's rules."""

import base64
import json
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from cabida.contracts import Contract
from cabida.core.conversation import Json
from cabida.listings.products import LANGUAGE, PRODUCT, read_constant
from cabida.listings.reducer import ON_GREY
from cabida.listings.sizes import SIZES, describe_shape, parse_sides, read_sizes
from cabida.listings.store.rows import Draft, Picture, Rewording


def build_body(contract: Contract, draft: Draft, jpegs: Sequence[bytes]) -> Json:
    """Build the request. With no image, the draft's notes are the prompt."""
    if not jpegs:
        return {"messages": [{"role": "user", "content": draft.notes}]}
    addresses = (f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}" for jpeg in jpegs)
    parts: list[Json] = [{"type": "image_url", "image_url": {"url": url}} for url in addresses]
    parts.append({"type": "text", "text": "\n\n".join(_list_paragraphs(contract, draft))})
    return {"messages": [{"role": "user", "content": parts}]}


def describe_product(contract: Contract, draft: Draft) -> str:
    """Say what a piece is sold as, and in which language. Its text depends on both."""
    values = (read_constant(contract, draft.own, name) for name in (PRODUCT, LANGUAGE))
    return ", in ".join(filter(None, values))


def _list_paragraphs(contract: Contract, draft: Draft) -> Iterator[str]:
    if draft.members:
        yield (
            f"These {len(draft.members)} images are one set, and are sold together. "
            "Write the fields of one listing, which covers them all."
        )
    else:
        yield "Write the fields for the piece in this image."
    known = (f"- {fact}" for fact in _list_facts(contract, draft))
    yield "\n".join(["What is known of it. Use what helps, and contradict none of it:", *known])
    for block in contract.terms.blocks:
        mark = block.placeholder_mark
        lines = (line for line in block.text.split("\n") if not (mark and mark in line))
        if text := "\n".join(lines).strip():
            yield f"{block.marker} becomes this text. Never repeat or contradict it:\n{text}"
    if language := read_constant(contract, draft.own, LANGUAGE):
        yield f"Write every field in {language}, unless the owner asks for another language."
    if notes := draft.notes.strip():
        yield f"Notes from its owner:\n{notes}"
    if draft.rewording:
        yield _ask_for_rewording(draft.rewording, draft.output)


def _list_facts(contract: Contract, draft: Draft) -> Iterator[str]:
    for number, picture in enumerate(draft.pictures, 1):
        yield f"Image {number}: " * bool(draft.members) + _describe_picture(picture)
    sizes = read_sizes(read_constant(contract, draft.own, SIZES))
    told = {
        "Sold as": read_constant(contract, draft.own, PRODUCT),
        "Sizes": "; ".join(size.name for size in sizes),
        "Materials": read_constant(contract, draft.own, "materials"),
    }
    yield from (f"{name}: {value}" for name, value in told.items() if value)


def _describe_picture(picture: Picture) -> str:
    name = picture["stem"] + PurePosixPath(picture["file"]).suffix
    sentences = [f"Its file is named {json.dumps(name, ensure_ascii=False)}."]
    if sides := parse_sides(picture["original"]):
        sentences.append(f"Its shape is {describe_shape(sides)}.")
    if ON_GREY in picture["original"]:
        sentences.append("Its background is transparent: the grey is not part of the artwork.")
    return " ".join(sentences)


def _ask_for_rewording(rewording: Rewording, output: Json | None) -> str:
    return (
        f"The fields are already written:\n{json.dumps(output, ensure_ascii=False)}\n\n"
        f"Rewrite only {rewording['field']}. The owner's instruction comes before what is only "
        f"preferred, but not before the rules:\n{rewording['instruction']}"
    )
