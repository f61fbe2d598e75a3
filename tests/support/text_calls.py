"""Samples of calls written as text, and a reader that checks a stream against the whole."""

import json
from datetime import date
from functools import cache

from cabida.core.offer import Offer, OfferedTool
from cabida.counting.templated.transformers import TransformersRenderer
from cabida.toolcalls.derivation import derive_from_template
from cabida.toolcalls.gate import TextGate
from cabida.toolcalls.recovery import Context, read_answer


def list_calls(calls):
    return [(call.name, json.loads(call.arguments)) for call in calls]


def stream(text, context, sizes):
    """Give the reasoning and the text that a gate releases, and the gate."""
    gate = TextGate(context)
    released = []
    at = 0
    while at < len(text):
        size = next(sizes)
        released.append(gate.feed(text[at : at + size]))
        at += size
    return "".join(pair[0] for pair in released), "".join(pair[1] for pair in released), gate


def read_both_ways(text, context, rng, *, cut_off=False):
    reading = read_answer(text, context, cut_off=cut_off)
    for most in (1, 7, len(text) + 1):
        sizes = iter(lambda most=most: rng.randint(1, most), None)
        reasoning, prose, gate = stream(text, context, sizes)
        assert reading.text.startswith(prose.rstrip()), text
        assert reading.reasoning.startswith(reasoning.rstrip()), text
        assert gate.edited or (text.startswith(prose) and not reasoning), text
    assert not (reading.fault and reading.calls), text
    return reading


def build_offer(**tools):
    """Each tool is given as its properties' types. The first of them is required."""
    return Offer(
        {
            name: OfferedTool(
                name,
                {
                    "type": "object",
                    "properties": {key: {"type": kind} for key, kind in types.items()},
                    "required": list(types)[:1],
                },
            )
            for name, types in tools.items()
        }
    )


OFFER = build_offer(
    read={"path": "string", "limit": "integer", "find": ["string", "null"]},
    write={"text": "string", "path": "string"},
    edit={"edits": "array", "all": "boolean"},
    now={},
)
PLAIN = Context(OFFER, None)
PROGRAM = '\n  if a < b and c > "}":\n\treturn f\'<p>é {x}</p>\\n\' + "\\\\"  \n\n'
ENVELOPE = '{"name": "read", "arguments": {"path": "a.txt", "limit": 5}}'
HERMES = f"<tool_call>\n{ENVELOPE}\n</tool_call>"
FUNCTION = (
    "<function=read>\n<parameter=path>\na.txt\n</parameter>\n"
    "<parameter=limit>\n5\n</parameter>\n</function>"
)
_OBJECT = '{"path": "a.txt", "limit": 5}'
TAGGED = [
    HERMES,
    f"<tools>\n{ENVELOPE}\n</tools>",
    f"<tool_call>[{ENVELOPE}]</tool_call>",
    f"<tool_call>\n```json\n{ENVELOPE}\n```\n</tool_call>",
    f"<tool_call>{ENVELOPE[:-1]}</tool_call>",
    f"{ENVELOPE}\n</tool_call>",
    f"<tool_call>\n{FUNCTION}\n</tool_call>",
    FUNCTION,
    FUNCTION.replace("\n", "\r\n"),
    FUNCTION.replace("a.txt\n</parameter>", "a.txt"),
    f"<function=read>{_OBJECT}</function>",
    f"<function=read({_OBJECT})</function>",
    f"[TOOL_CALLS]read[CALL_ID]a1B2c3D4e[ARGS]{_OBJECT}",
    f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>read\n```json\n{_OBJECT}\n```<｜tool▁call▁end｜>",
    f"<|tool_call_begin|>functions.read:0<|tool_call_argument_begin|>{_OBJECT}<|tool_call_end|>",
    f"<|channel|>commentary to=functions.read <|constrain|>json<|message|>{_OBJECT}<|call|>",
    '<|tool_call>call:read{path:<|"|>a.txt<|"|>,limit:5}<tool_call|>',
    "<|tool_call_start|>[read(path='a.txt', limit=5)]<|tool_call_end|>",
    '<invoke name="read"><parameter name="path">a.txt</parameter>'
    '<parameter name="limit">5</parameter></invoke>',
    "<tool_call>read<arg_key>path</arg_key><arg_value>a.txt</arg_value>\n"
    "<arg_key>limit</arg_key>\n<arg_value>5</arg_value></tool_call>",
    "<tool_call>{'name': 'Read', 'arguments': {'path': 'a.txt', 'limit': 5,}}</tool_call>",
    '<tool_call>{"name": "read", "path": "a.txt", "limit": 5}</tool_call>',
    f'<tool_call>{{"name": "read", "arguments": {json.dumps(_OBJECT)}}}</tool_call>',
]
BARE = [
    ENVELOPE,
    f"[{ENVELOPE}]",
    f'{{"type": "function", "function": {ENVELOPE}}}',
    f"read{_OBJECT}",
    f"reada1B2c3D4e{_OBJECT}",
    f"to=functions.readcommentary json{_OBJECT}",
    f"read({_OBJECT})",
    'read(path="a.txt", limit=5)',
    '[read(path="a.txt", limit=5)]',
]
"""These and `TAGGED` are all the same call."""

# Templates in dialects that no model has.
FRAME = (
    "{% macro nest(v) %}{% if v is mapping %}{% for k in v %}<x:{{k}}>{{nest(v[k])}}</x:{{k}}>"
    "{% endfor %}{% elif v is iterable and v is not string %}{% for i in v %}"
    "<x:item>{{nest(i)}}</x:item>{% endfor %}{% else %}{{v}}{% endif %}{% endmacro %}"
    "{% for m in messages %}<{{m.role}}>"
    "{% if m.reasoning_content %}<muse>{{m.reasoning_content}}</muse>{% endif %}{{m.content}}"
    "{% for t in m.tool_calls or [] %}{% set n = t.function.name %}"
    "{% set a = t.function.arguments %}CALL{% endfor %}<stop>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
VALUE = "{{v if v is string else v|tojson}}"


def for_arguments(markup, separator=""):
    last = "{% if not loop.last %}" + separator + "{% endif %}{% endfor %}"
    return "{% for k, v in a.items() %}" + markup + last


DIALECTS = {
    "own keys": '<do>{"with": {{a|tojson}}, "verb": "{{n}}", "ref": "{{t.id}}"}</do>',
    "name as key": '<do>{"{{n}}": {{a|tojson}}}</do>',
    "name twice": '<to>{{n}}<do>{"name": "{{n}}", "args": {{a|tojson}}}</do>',
    "id first": "<do>{{t.id}}<name>{{n}}<args>{{a|tojson}}</do>",
    "arguments as text": "{{'<do>' + n + '<args>' + a}}</do>",
    "own quotes": "<do>run:{{n}}{ "
    + for_arguments("{{k}}:{{'<q>' + v + '<q>' if v is string else v|tojson}}", ",")
    + "}</do>",
    "unescaped": "<do>{{n}}("
    + for_arguments("""{{k}}={{"'" + v + "'" if v is string else v}}""", ", ")
    + ")</do>",
    "unquoted": "<do>{{n}}(" + for_arguments("{{k}}={{v}}", ", ") + ")</do>",
    "padded tags": "<do {{n}}>" + for_arguments("<set {{k}}>\n{{v}}\n</set>\n") + "</do>",
    "typed tags": '<|o|>do name="{{n}}" at="{{loop.index}}"<|s|>'
    + for_arguments(
        """<|o|>arg key="{{k}}" is="{{'text' if v is string else 'whole' if v is integer """
        """else 'other'}}"<|s|>""" + VALUE + "<|c|>arg<|s|>"
    )
    + "<|c|>do<|s|>",
    "CDATA": '<do name="{{n}}">'
    + for_arguments(
        """<p name="{{k}}">{{'<![CDATA[' + v + ']]>' if v is string and '<' in v else v}}</p>"""
    )
    + "</do>",
    "nested tags": "<do {{n}}>{{nest(a)}}</do>",
}
CALLS = [
    ("read", {"path": "100", "limit": 100}),
    ("write", {"text": PROGRAM, "path": "a b.py"}),
    ("edit", {"edits": [{"old": "a, b", "new": "x[0]"}, ["c"]], "all": True}),
    ("now", {}),
]


@cache
def derive_made_up(dialect):
    return derive_from_template(FRAME.replace("CALL", DIALECTS[dialect]), {})


def render_made_up(dialect, calls, content=""):
    def encode(arguments):
        return json.dumps(json.dumps(arguments) if dialect == "arguments as text" else arguments)

    template = FRAME.replace("CALL", DIALECTS[dialect])
    listed = [
        {"id": f"call_{at}", "function": {"name": name, "arguments": encode(arguments)}}
        for at, (name, arguments) in enumerate(calls)
    ]
    turn = {"role": "assistant", "content": content, "tool_calls": listed}
    body = {"messages": [turn], "add_generation_prompt": False}
    prompt = TransformersRenderer(template, {}).render(body, date.min).prompt
    return prompt.removeprefix("<assistant>").removesuffix("<stop>")
