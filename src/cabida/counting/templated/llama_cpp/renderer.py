"""How llama-server rebuilds a request's messages and tools, and prefills an answer."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from datetime import date
from functools import lru_cache
from itertools import dropwhile
from operator import not_

from cabida.core.conversation import Json
from cabida.counting.templated import engine
from cabida.counting.templated.engine import Caveat, Rendered, Renderer
from cabida.counting.templated.files import ModelFiles
from cabida.counting.templated.llama_cpp.dialect import LlamaSandbox
from cabida.counting.templated.llama_cpp.traits import detect
from cabida.counting.templated.prompts import count_llama_additions
from cabida.counting.templated.sandbox import ChatTemplate

_TURN_END = "<turn|>\n"
_MODEL_TURN = "<|turn>model\n"
_THINKING_CAVEAT = ("llama.cpp may add thinking tags that this template does not show.", 64)
_FORMAT_CAVEAT = "llama.cpp rewrites tool calls and thinking for this template by rules of its own."
_TOKEN_CAVEAT = "The template writes a BOS or EOS token that the tokenizer does not name."
_REWRITTEN_MESSAGE = 32


class LlamaCppRenderer(Renderer):
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        self._template = ChatTemplate(source, LlamaSandbox())
        self._traits = traits = detect(self._template)
        self._tokens = {name: special_tokens.get(name, "") for name in ("bos_token", "eos_token")}
        self._lacks_token = any(name in source for name in self._tokens.keys() - special_tokens)
        self._joins_parts = traits.takes_strings and not traits.takes_parts
        self._needs_parts = traits.takes_parts and not traits.takes_strings

    @staticmethod
    def adapt_files(files: ModelFiles) -> ModelFiles:
        return files.as_gguf() if files.as_gguf else files

    def count_added_tokens(
        self, body: Json, prompt: str, files: ModelFiles
    ) -> tuple[int, list[Caveat]]:
        return count_llama_additions(prompt, files)

    def render(self, body: Json, today: date) -> Rendered:
        given = body["messages"]
        traits = self._traits
        opens_turn = engine.wants_generation_prompt(body)
        prefilled = body.get("continue_final_message") or given[-1]["role"] == "assistant"
        messages = self._shape_messages(given[:-1] if prefilled else given)
        variables: Json = {
            **self._tokens,
            **_format_dates(today),
            "enable_thinking": traits.thinking_tags is not None,
            "messages": messages,
        }
        if tools := engine.rebuild_tools(body, _shape_definition):
            variables["tools"] = tools
        variables |= engine.template_arguments(body)

        def render(opening: bool) -> str:
            flag = {"add_generation_prompt": True} if opening else {}
            return self._template.render(variables | flag)

        if prefilled:
            prompt = self._prefill(render, given[-1], body.get("continue_final_message"))
        else:
            prompt = render(opens_turn)
            if opens_turn and traits.format == "turns" and prompt.endswith(_TURN_END):
                prompt += _MODEL_TURN
        caveats: list[Caveat] = []
        if self._lacks_token:
            caveats.append((_TOKEN_CAVEAT, len(given) + 1))
        if traits.hides_thinking and (prefilled or "enable_thinking" in self._template.source):
            caveats.append(_THINKING_CAVEAT)
        if traits.format == "unmeasured":
            rewritten = sum(not engine.is_plain(message) for message in given) + bool(prefilled)
            caveats += [(_FORMAT_CAVEAT, _REWRITTEN_MESSAGE * rewritten)] * bool(rewritten)
        return Rendered(prompt, caveats)

    def _shape_messages(self, given: list[Json]) -> list[Json]:
        format_ = self._traits.format
        messages = [
            message
            if engine.is_plain(message) and not self._needs_parts and message["role"] != "developer"
            else self._shape_message(message)
            for message in given
        ]
        if not self._traits.takes_system and messages and messages[0]["role"] == "system":
            system, *messages = messages
            if messages:
                both = engine.texts(system["content"]) + engine.texts(messages[0]["content"])
                messages[0] = {**messages[0], "content": "\n".join(both)}
        if format_ == "thinking blocks":
            return list(map(_add_thinking_block, messages))
        if format_ == "channels":
            return list(map(_add_thinking_field, messages))
        return messages

    def _shape_message(self, message: Json) -> Json:
        role = message["role"]
        content = message.get("content")
        if role == "developer" and self._traits.format != "channels":
            role = "system"
        shaped: Json = {"role": role}
        if self._needs_parts or (isinstance(content, list) and content and not self._joins_parts):
            shaped["content"] = engine.text_parts(content or "")
        else:
            shaped["content"] = _join_parts(content)
        for key in ("reasoning_content", "name", "tool_call_id"):
            if message.get(key):
                shaped[key] = message[key]
        if calls := message.get("tool_calls"):
            shaped["tool_calls"] = list(map(self._shape_call, calls))
        return shaped

    def _shape_call(self, call: Json) -> Json:
        function = call.get("function") or {}
        arguments = function.get("arguments")
        if self._traits.takes_object_arguments:
            arguments = engine.parse_arguments(arguments)
        rebuilt = {"name": function.get("name"), "arguments": arguments}
        identity = {"id": call["id"]} if call.get("id") else {}
        return {"type": "function", "function": rebuilt, **identity}

    def _prefill(self, render: Callable[[bool], str], answer: Json, field: object) -> str:
        """Append a prefilled answer by hand, as llama.cpp does, and not through the template."""
        prompt = render(False)
        thought = answer.get("reasoning_content") or ""
        content = _join_parts(answer.get("content"), "\n\n")
        format_ = self._traits.format
        if format_ == "channels":
            before, found, after = prompt.rpartition("<|return|>")
            prompt = f"{before}<|end|>{after}" if found else prompt
        if not (thought or answer.get("content") or answer.get("tool_calls") or answer.get("name")):
            return prompt
        if format_ == "turns":
            prompt += _MODEL_TURN * prompt.endswith(_TURN_END)
            opening = ""
        else:
            opening = "" if format_ == "channels" else _strip_shared_prefix(prompt, render(True))
        still_thinking = field == "reasoning_content" or (
            field != "content" and bool(thought) and not content
        )
        if tags := self._traits.thinking_tags:
            opening = opening.partition(tags[0])[0] + tags[0] + str(thought)
            opening += "" if still_thinking else tags[1]
        return prompt + opening + ("" if still_thinking else content)


@lru_cache(maxsize=2)
def _format_dates(today: date) -> Json:
    return {
        "strftime_now": today.strftime,
        "datetime": today.strftime("%b %d %Y"),
        "date_string": today.strftime("%d %b %Y"),
    }


def _strip_shared_prefix(shorter: str, longer: str) -> str:
    """Return the second text without the start that the two share."""
    shared = bisect_left(
        range(len(shorter)), True, key=lambda size: not longer.startswith(shorter[: size + 1])
    )
    return longer[shared:]


def _join_parts(content: object, glue: str = "\n") -> str:
    """Join the parts, from the first that has any text."""
    return glue.join(dropwhile(not_, engine.texts(content)))


def _shape_definition(function: Json) -> Json:
    defaults: Json = {"name": "", "description": "", "parameters": {}}
    return {key: function.get(key, default) for key, default in defaults.items()}


def _add_thinking_block(message: Json) -> Json:
    if message["role"] not in ("system", "assistant"):
        return message
    shaped = {**message, "content": engine.text_parts(message["content"])}
    if thought := shaped.pop("reasoning_content", None):
        shaped["content"].insert(0, {"type": "thinking", "thinking": thought})
    return shaped


def _add_thinking_field(message: Json) -> Json:
    if "reasoning_content" not in message:
        return message
    shaped = {**message, "thinking": message["reasoning_content"]}
    if "tool_calls" in shaped:
        del shaped["content"]
    return shaped
