"""Derives a model's dialect from how its template renders made-up calls.

A model writes calls as its template renders them, so the text between the probes is the grammar.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from cabida.core.conversation import Json
from cabida.core.errors import CabidaError
from cabida.toolcalls.dialects import COMMON, ENVELOPE, KEY, WORD, Block, Dialect, Form
from cabida.toolcalls.grammar import TAG_PATTERN, is_tag
from cabida.toolcalls.values import Unreadable, ValueReader

MAX_MARKUP_CHARS = 400
_ASKED, _SAID, _THOUGHT = "Zqasked", "Zqsaid", "Zqthought"
_NAMES = ("zqfirst", "zqsecond")
_IDS = ("zqid00001", "zqid00002")
_PROGRAM = 'Zqbegin <a> & "b" \\ \n Zqend'
# In the order of the alphabet, since some templates sort them.
_ARGUMENTS = {"zqa": "Zqtext", "zqb": 7391, "zqc": _PROGRAM, "zqd": "Zqlast"}
_ATOM = re.compile(rf"{TAG_PATTERN}|\w+|.", re.S)
_PIECE = re.compile(rf"((?:\A{WORD})?(?:{TAG_PATTERN}){WORD}?)|\n")
_ID = re.compile(rf"{'|'.join(_IDS + _NAMES)}|(?<![^\W_])\d+(?![^\W_])")


def _build_probe(*turn: Json) -> Json:
    types = {str: "string", int: "integer"}
    properties = {
        key: {"type": types[type(value)], "description": "A value."}
        for key, value in _ARGUMENTS.items()
    }
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    functions = [
        {"name": name, "description": "A tool.", "parameters": parameters} for name in _NAMES
    ]
    return {
        "messages": [{"role": "user", "content": _ASKED}, *turn],
        "tools": [{"type": "function", "function": function} for function in functions],
        "add_generation_prompt": not turn,
    }


def _build_turn(count: int, content: str = "") -> Json:
    arguments = json.dumps(_ARGUMENTS)
    calls = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for call_id, name in zip(_IDS, _NAMES, strict=True)
    ]
    return {"role": "assistant", "content": content, "tool_calls": calls[:count]}


_PROBES = (
    _build_probe(),
    _build_probe({"role": "assistant", "content": _SAID, "reasoning_content": _THOUGHT}),
    _build_probe(_build_turn(1)),
    _build_probe(_build_turn(2)),
    _build_probe(_build_turn(1, _SAID)),
)
"""A question alone, then answered with thoughts, one call, two calls, and a call after prose."""


def derive_from_template(source: str, special_tokens: dict[str, str]) -> Dialect:
    """Render the probes in the sandbox, and derive the dialect. It is empty if none shows."""
    from cabida.counting.templated.transformers import TransformersRenderer

    try:
        renderer = TransformersRenderer(source, {"bos_token": "", "eos_token": ""} | special_tokens)
    except CabidaError:
        return Dialect()

    def render(probe: Json) -> str:
        # Some templates add the arguments to a string, so they must be given as one.
        for body in (probe, _encode_arguments(probe)):
            with suppress(CabidaError):
                return renderer.render(body, date(2026, 1, 1)).prompt
        return ""

    return _derive_dialect(*(render(probe).rpartition(_ASKED)[2] for probe in _PROBES))


def _encode_arguments(probe: Json) -> Json:
    once = json.dumps(_ARGUMENTS)
    twice = json.dumps(probe).replace(json.dumps(once), json.dumps(json.dumps(once)))
    return dict(json.loads(twice))


def _derive_dialect(asked: str, *turns: str) -> Dialect:
    # What the prompt already has, the model does not write.
    thought, one, two, explained = (turn.removeprefix(_share_start(turn, asked)) for turn in turns)
    blocks = tuple(_derive_blocks(asked, thought, explained))
    try:
        form = _derive_form(one, two, explained)
    except ValueError:
        return Dialect(blocks=blocks)
    starts = {block.start for block in (*blocks, *COMMON.blocks) if block.is_thought}
    lead = (piece for piece in form.lead if piece not in (*starts, "</think>"))
    return Dialect((replace(form, lead=tuple(lead)),), blocks)


def _derive_blocks(asked: str, thought: str, explained: str) -> Iterator[Block]:
    before, _, after = thought.partition(_THOUGHT)
    if closer := re.match(rf"\s*({TAG_PATTERN})", after):
        opener = closer[1].replace("/", "")
        if start := before.strip() or (opener if asked.rstrip().endswith(opener) else ""):
            yield Block(start, closer[1])
    before, found, _ = explained.partition(_SAID)
    if found and (is_tag(before) or before.lstrip().endswith("\n")):
        yield Block(before.lstrip(), "", is_thought=False)


def _derive_form(one: str, two: str, explained: str) -> Form:
    """Raises `ValueError` if the call is not there to be seen."""
    form, start, end = _derive_call(one, _NAMES[0])
    lead = _split_pieces(one[:start][-MAX_MARKUP_CHARS:])
    closers = _split_pieces(one[end:])
    with suppress(ValueError):
        after_prose = explained.partition(_SAID)[2]
        lead += _split_pieces(after_prose[: _derive_call(after_prose, _NAMES[0])[1]])
    with suppress(ValueError):
        rest = two[_derive_call(two, _NAMES[0])[2] :]
        between = _split_pieces(rest[: _derive_call(rest, _NAMES[1])[1]])
        lead += [piece for piece in between if piece not in (*closers, ",")]
    if form.syntax == "envelope":
        # The reader of values takes the list that envelopes stand in.
        lead = [piece.removesuffix("[").strip() for piece in lead]
    # A template may add instructions after the turn, which are no part of it.
    closers = [piece for piece in closers if len(piece.split()) == 1 and "```" not in piece]
    lead = [piece for piece in dict.fromkeys(lead) if piece not in ("", WORD)]
    return replace(form, lead=tuple(lead), closers=tuple(closers))


def _derive_call(text: str, name: str) -> tuple[Form, int, int]:
    """Find a call's syntax, where its name or envelope begins, and where its arguments end."""
    value_at = text.index("Zqtext")
    key_at = text.rindex("zqa", 0, value_at)
    for start in reversed([found.start() for found in re.finditer(r"\{", text[:key_at])][-4:]):
        with suppress(Unreadable):
            reader = ValueReader(text, start)
            if form := _derive_envelope(reader.read_value(), name):
                return form, start, reader.at
    start = text.rindex(name, 0, key_at)
    link = text[start + len(name) : key_at]
    after_key = text[key_at + len("zqa") : value_at]
    last_end = text.index("Zqlast") + len("Zqlast")
    quote = after_key[1:].strip()
    quote = quote if is_tag(quote) else ""
    if opening := re.search(r"\{\s*\\?[\"']?\Z", link):
        pieces = _split_pieces(link[: opening.start()])
        form = Form(syntax="object", link=tuple(pieces), quote=quote)
        return form, start, text.index("}", last_end) + 1
    if link.rstrip().endswith("(") and after_key.lstrip().startswith("="):
        form = Form(syntax="keywords", quote=quote, unescaped=not quote and _PROGRAM in text)
        return form, start, text.index(")", last_end) + 1
    return _derive_tags(text, start, link, last_end)


def _derive_envelope(envelope: Any, name: str) -> Form | None:
    if name in envelope:
        return Form(syntax="envelope")
    name_keys = [key for key in envelope if envelope[key] == name]
    argument_keys = [key for key in envelope if "Zqtext" in str(envelope[key])]
    if not name_keys:
        return None
    other_keys = [key for key in envelope if key not in (*name_keys, *argument_keys)]
    return Form(
        syntax="envelope",
        name_keys=(*name_keys, *ENVELOPE.name_keys),
        argument_keys=(*argument_keys, *ENVELOPE.argument_keys),
        other_keys=(*other_keys, *ENVELOPE.other_keys),
    )


def _derive_tags(text: str, start: int, link: str, last_end: int) -> tuple[Form, int, int]:
    def between(first: str, second: str) -> str:
        begin = text.index(first, start) + len(first)
        return text[begin : text.index(second, begin)]

    after_text = between("Zqtext", "zqb").replace("zqa", KEY)
    after_last = text[last_end:].replace("zqd", KEY)
    closing = _share_start(after_text, after_last).rstrip()
    if KEY in closing:
        closing = closing[: closing.index(">", closing.index(KEY)) + 1]
    key_start = after_text.removeprefix(closing).strip()
    if not (closing and key_start):
        raise ValueError("nothing ends a value")
    before_text = between("zqa", "Zqtext")
    marks = [(before_text, closing)]
    for key, first, last, following in (
        ("zqb", "7391", "7391", "zqc"),
        ("zqc", "Zqbegin", "Zqend", "zqd"),
    ):
        before = between(key, first)
        after = between(last, following).replace(key, KEY).rstrip().removesuffix(key_start).rstrip()
        # Where the markup names the value's type, any other type may stand there.
        words = zip(_ATOM.findall(before), _ATOM.findall(before_text), strict=False)
        if len(changed := [word for word, usual in words if word != usual]) == 1:
            before = before.replace(changed[0], WORD) if changed[0].isalpha() else before
        marks.append((before, after))
    form = Form(
        syntax="tags",
        link=tuple(_split_pieces(link.rstrip().removesuffix(key_start))),
        key_start=key_start,
        value_marks=tuple(dict.fromkeys(marks)),
    )
    return form, start, last_end + len(closing.replace(KEY, "zqd"))


def _share_start(text: str, other: str) -> str:
    """Give what two texts begin with, without cutting a tag or a word."""
    pairs = zip(_ATOM.findall(text), _ATOM.findall(other), strict=False)
    return "".join(atom for atom, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _split_pieces(markup: str) -> list[str]:
    pieces = (
        piece.strip() for piece in _PIECE.split(_ID.sub(WORD, markup[:MAX_MARKUP_CHARS])) if piece
    )
    return list(dict.fromkeys(filter(None, pieces)))
