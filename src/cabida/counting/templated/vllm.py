"""How vLLM prepares a request before it hands the rendering to transformers."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from itertools import takewhile

from jinja2 import nodes

from cabida.core.conversation import Json
from cabida.core.errors import TemplateRefused
from cabida.counting.templated import engine
from cabida.counting.templated.engine import Caveat, Rendered
from cabida.counting.templated.files import ModelFiles
from cabida.counting.templated.tokenizer import BYTE_LEVEL
from cabida.counting.templated.transformers import TransformersRenderer, developers_as_system

_DEVELOPER_CAVEAT = "vLLM's versions merge developer messages with their neighbours differently."
_MESSAGE_FRAMING = 32
_OWN_RENDERER_TOKENS = ("<|channel|>", "[INST]")
_OWN_RENDERER_CAVEAT = "vLLM may render this model with its maker's library, not its template."


class VllmRenderer(TransformersRenderer):
    @staticmethod
    def adapt_files(files: ModelFiles) -> ModelFiles:
        tokenizer = files.tokenizer
        caveat = files.caveat
        rebuilt = (files.tokenizer_class or "").removesuffix("Fast")
        if rebuilt == "GPT2Tokenizer" and tokenizer.pre_tokenizers != ["ByteLevel"]:
            tokenizer = tokenizer.variant(pre_tokenizer=BYTE_LEVEL | {"use_regex": True})
        elif rebuilt == "LlamaTokenizer" and "Metaspace" not in tokenizer.pre_tokenizers:
            caveat = caveat or "vLLM rebuilds this tokenizer, and may place spaces differently."
        if any(tokenizer.count(token) == 1 for token in _OWN_RENDERER_TOKENS):
            caveat = caveat or _OWN_RENDERER_CAVEAT
        return replace(files, tokenizer=tokenizer, caveat=caveat)

    def count_added_tokens(
        self, body: Json, prompt: str, files: ModelFiles
    ) -> tuple[int, list[Caveat]]:
        return files.adds_bos + files.adds_eos if body.get("add_special_tokens") else 0, []

    def render(self, body: Json, today: date) -> Rendered:
        messages = self._shape_messages(body)
        stated = engine.template_arguments(body)
        variables: Json = {"tools": engine.rebuild_tools(body, _shape_definition) or None}
        if (effort := body.get("reasoning_effort")) is not None:
            variables["enable_thinking"] = effort != "none"
        variables |= {key: value for key, value in stated.items() if value not in (None, "auto")}
        if effort is not None:
            variables["reasoning_effort"] = effort
        developers = [at for at, message in enumerate(messages) if message["role"] == "developer"]
        if self._knows_developer or not developers:
            return Rendered(self._apply(messages, variables, body, today), [])
        leading = len(list(takewhile(_is_instruction, messages)))
        caveats: list[Caveat] = []
        if developers != [0] or leading > 1:
            caveats.append((_DEVELOPER_CAVEAT, _MESSAGE_FRAMING * (len(developers) + leading)))
        merged = (
            self._merge_instructions(messages[:leading])
            if developers[0] < leading
            else messages[:leading]
        )
        later = developers_as_system(messages[leading:])
        try:
            prompt = self._apply([*merged, *later], variables, body, today)
            if not caveats or all(_get_opening(messages[at]) in prompt for at in developers[-1:]):
                return Rendered(prompt, caveats)
        except TemplateRefused:
            if not caveats:
                raise
        # vLLM finds another place for the text where the template has no later system turn.
        gathered = self._merge_instructions(
            [message for message in messages if _is_instruction(message)]
        )
        rest = [message for message in messages if not _is_instruction(message)]
        return Rendered(self._apply([*gathered, *rest], variables, body, today), caveats)

    def _wants_parts(self) -> bool:
        return _loops_over_content(self._template.tree)

    def _merge_instructions(self, messages: list[Json]) -> list[Json]:
        if len(messages) == 1:
            return [{"role": "system", "content": messages[0]["content"]}]
        found = (text for message in messages for text in engine.texts(message["content"]))
        return [
            self._shape_message({"role": "system", "content": "\n\n".join(filter(None, found))})
        ]

    def _shape_message(self, message: Json) -> Json:
        role = message["role"]
        content = message.get("content")
        shaped: Json = {"role": role}
        if not self._needs_parts:
            shaped["content"] = "\n".join(filter(None, engine.texts(content)))
        elif role == "tool":
            shaped["content"] = "\n".join(engine.texts(content))
        else:
            shaped["content"] = engine.text_parts(content)
        if role == "assistant":
            if calls := message.get("tool_calls"):
                shaped["tool_calls"] = list(map(_shape_call, calls))
            thought = message.get("reasoning")
            if thought is not None or (thought := message.get("reasoning_content")) is not None:
                shaped |= dict.fromkeys(("thinking", "reasoning", "reasoning_content"), thought)
        for key in ("tool_call_id", "name"):
            if message.get(key) is not None:
                shaped[key] = message[key]
        return shaped


def _is_instruction(message: Json) -> bool:
    return message["role"] in ("system", "developer")


def _get_opening(message: Json) -> str:
    return "".join(engine.texts(message["content"])[:1]).strip()[:64]


def _shape_call(call: Json) -> Json:
    """Order a call's keys as the OpenAI SDK's types do, which vLLM's validation causes."""
    function = call.get("function") or {}
    value = engine.parse_arguments(function.get("arguments"))
    ordered = {"arguments": value if isinstance(value, dict) else {}, "name": function.get("name")}
    return {"id": call.get("id"), "function": ordered, "type": "function"}


def _shape_definition(function: Json) -> Json:
    rebuilt = {key: function.get(key) for key in ("name", "description", "parameters")}
    if function.get("strict") is not None:
        rebuilt["strict"] = function["strict"]
    return rebuilt


def _loops_over_content(tree: nodes.Template) -> bool:
    """Say whether the template loops over content. vLLM then passes it as a list of parts."""
    lists = {"messages"}
    bindings = [binding for node in tree.find_all(nodes.Assign) for binding in _list_bindings(node)]
    while (
        aliases := {alias for alias, value in bindings if _get_dotted_name(value) in lists} - lists
    ):
        lists |= aliases
    loops = list(tree.find_all(nodes.For))
    contents = {
        f"{_get_dotted_name(loop.target)}.content"
        for loop in loops
        if _get_dotted_name(loop.iter) in lists
    }
    if any(_get_dotted_name(loop.iter) in contents for loop in loops):
        return True
    calls = list(tree.find_all(nodes.Call))
    in_macros: set[int] = set()
    for macro in tree.find_all(nodes.Macro):
        names = [argument.name for argument in macro.args]
        given_content = {
            name
            for call in calls
            if _get_dotted_name(call.node) == macro.name
            for name, value in (
                *zip(names, call.args, strict=False),
                *((keyword.key, keyword.value) for keyword in call.kwargs),
            )
            if _get_dotted_name(value) in contents
        }
        for loop in macro.find_all(nodes.For):
            in_macros.add(id(loop))
            if _get_dotted_name(loop.iter) in given_content:
                return True
    return any(
        _get_dotted_name(loop.iter) == "content" and id(loop) not in in_macros for loop in loops
    )


def _list_bindings(node: nodes.Assign) -> Iterator[tuple[str, nodes.Node]]:
    target = _get_dotted_name(node.target)
    yield target, node.node
    if isinstance(node.node, nodes.Call) and _get_dotted_name(node.node.node) == "namespace":
        yield from ((f"{target}.{keyword.key}", keyword.value) for keyword in node.node.kwargs)


def _get_dotted_name(node: nodes.Node | None) -> str:
    """The dotted name that an expression reads, seen through filters and slices."""
    match node:
        case nodes.Name():
            return node.name
        case nodes.NSRef():
            return f"{node.name}.{node.attr}"
        case nodes.Getattr():
            return f"{_get_dotted_name(node.node)}.{node.attr}"
        case nodes.Getitem(arg=nodes.Const(value=key)):
            return f"{_get_dotted_name(node.node)}.{key}"
        case nodes.Filter() | nodes.Getitem(arg=nodes.Slice()):
            return _get_dotted_name(node.node)
    return "?"
