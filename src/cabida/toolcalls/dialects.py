"""How models write calls as text, and the forms that are common enough to try for every model.

Markup is held as pieces, such as `<tool_call>` or `functions.`. Any piece may be missing, since
models forget tags and engines strip special tokens.
"""

from typing import Literal

from msgspec import Struct

WORD = "\0"
"""In a piece, this stands for any id, index or name."""
KEY = "\1"
"""In the end of a value, this stands for the value's own key."""


class Form(Struct, frozen=True, kw_only=True, cache_hash=True):
    """One way to write a call: its lead, its name, a link, its arguments and closers."""

    syntax: Literal["envelope", "object", "keywords", "tags"]
    """`{"name": "f", "arguments": {...}}`, `f{...}`, `f(a=1)`, or a tag for each argument."""
    lead: tuple[str, ...] = ()
    link: tuple[str, ...] = ()
    closers: tuple[str, ...] = ()
    name_keys: tuple[str, ...] = ()
    """An envelope with none is `{"f": {...}}`."""
    argument_keys: tuple[str, ...] = ()
    other_keys: tuple[str, ...] = ()
    quote: str = ""
    """What stands around a string, in which nothing is then escaped."""
    unescaped: bool = False
    """Keyword arguments are written as they are, whatever quotes they hold."""
    key_start: str = ""
    value_marks: tuple[tuple[str, str], ...] = ()
    """What may stand between a key and its value, and what then ends that value."""


class Block(Struct, frozen=True):
    """Markup around thoughts, or around prose. It counts only where an answer begins."""

    start: str
    end: str
    is_thought: bool = True


class Dialect(Struct, frozen=True, cache_hash=True):
    forms: tuple[Form, ...] = ()
    blocks: tuple[Block, ...] = ()


def _split(pieces: str) -> tuple[str, ...]:
    return tuple(pieces.split())


_OPENERS = _split(
    "<tool_call> <tool_calls> <function_call> <function_calls> [TOOL_CALLS] <|tool_call|> "
    "<|python_tag|>"
)
_TURN = "<|start|>assistant"

ENVELOPE = Form(
    syntax="envelope",
    lead=(*_OPENERS, *_split("<TOOLCALL> <tools> <|START_ACTION|> functools ```json")),
    closers=_split(
        "</tool_call> </tool_calls> </function_call> </function_calls> </TOOLCALL> <|END_ACTION|> "
        "</tools> <|im_end|> <|eot_id|> <|eom_id|> <|endoftext|> </s> , ; ] } )"
    ),
    name_keys=_split("name tool_name tool function"),
    argument_keys=_split("arguments parameters args input"),
    other_keys=_split("id type index tool_call_id"),
)
_NAME_THEN_OBJECT = Form(
    syntax="object",
    lead=(
        *_OPENERS,
        *_split(
            "<function= <｜tool▁calls▁begin｜> <｜tool▁call▁begin｜> function<｜tool▁sep｜> "
            "<|tool_calls_section_begin|> <|tool_call_begin|> functions. <|tool_call> call: "
            f"{_TURN} <|channel|>commentary <|channel|>analysis assistantcommentary to="
        ),
    ),
    link=_split(
        f"> [ARGS] [CALL_ID]{WORD} <｜tool▁sep｜> ```json :{WORD} <|tool_call_argument_begin|> "
        "<|channel|>commentary <|channel|>analysis <|constrain|> json <|message|>"
    ),
    closers=_split(
        "</function> <｜tool▁call▁end｜> <｜tool▁calls▁end｜> <｜end▁of▁sentence｜> "
        "<|tool_call_end|> <|tool_calls_section_end|> <tool_call|> <|call|> <|end|>"
    ),
    quote='<|"|>',
)
_KEYWORDS = Form(
    syntax="keywords",
    lead=(*_OPENERS, *_split("<|tool_call_start|> <|python_start|> <function= [ functions.")),
    closers=_split("<|tool_call_end|> <|python_end|>"),
)
_FUNCTION_TAGS = Form(
    syntax="tags",
    lead=("<tool_call>", "<seed:tool_call>", "<function="),
    link=(">",),
    closers=("</function>", "</tool_call>", "</seed:tool_call>"),
    key_start="<parameter=",
    value_marks=((">\n", "\n</parameter>"),),
)
_INVOKE_TAGS = Form(
    syntax="tags",
    lead=("<minimax:tool_call>", "<function_calls>", "<tool_call>", '<invoke name="'),
    link=('">',),
    closers=("</invoke>", "</minimax:tool_call>"),
    key_start='<parameter name="',
    value_marks=(('">', "</parameter>"),),
)
_KEY_AND_VALUE_TAGS = Form(
    syntax="tags",
    lead=("<tool_call>",),
    closers=("</tool_call>",),
    key_start="<arg_key>",
    value_marks=(("</arg_key> <arg_value>", "</arg_value>"),),
)

COMMON = Dialect(
    (ENVELOPE, _NAME_THEN_OBJECT, _KEYWORDS, _FUNCTION_TAGS, _INVOKE_TAGS, _KEY_AND_VALUE_TAGS),
    (
        Block("<think>", "</think>"),
        Block("</think>", "", is_thought=False),
        Block("[THINK]", "[/THINK]"),
        Block("<|START_THINKING|>", "<|END_THINKING|>"),
        Block("<|channel>thought", "<channel|>"),
        *(
            Block(f"{turn}<|channel|>{channel}<|message|>", end, is_thought=channel == "analysis")
            for turn in ("", _TURN)
            for channel, end in (
                ("analysis", "<|end|>"),
                ("commentary", "<|end|>"),
                ("final", "<|return|>"),
            )
        ),
    ),
)
