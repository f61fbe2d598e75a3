"""A Chat model that follows a script, and counts and refuses as a served Qwen3 does."""

import json
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from jinja2.sandbox import SandboxedEnvironment
from tokenizers import Tokenizer

from tests.support.agents import mistakes
from tests.support.programs import qwen3_vocabulary
from tests.support.upstream import Events, Scripted, chunk, completion, failure

NAME = "scripted-32k"
DONE = "The task is finished."
SUMMARY = "<summary>Some of the notes have been read. Carry on with the task.</summary>"


@cache
def _qwen3():
    folder = qwen3_vocabulary()
    source = json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
    jinja = SandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    jinja.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return jinja.from_string(source), tokenizer.compile()


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(p.get("text", "") for p in content)


def tools_of(body):
    return [tool["function"]["name"] for tool in body.get("tools") or []]


def count(body):
    template, tokenizer = _qwen3()
    messages = [each | {"content": text_of(each)} for each in body["messages"]]
    prompt = template.render(messages=messages, tools=body.get("tools"), add_generation_prompt=True)
    return len(tokenizer.encode(prompt))


def malformed(body):
    if any(tool.get("type") != "function" for tool in body.get("tools") or []):
        return "Only function tools are supported."
    if any(each["role"] in ("system", "developer") for each in body["messages"][1:]):
        return "System message must be at the beginning."
    waiting = set()
    for message in body["messages"]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return "A tool result answers no call."
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        else:
            waiting = {call["id"] for call in message.get("tool_calls") or []}
    return "A tool call has no result." if waiting else None


@dataclass
class Habit:
    """A call that is made in one wrong way, and again when asked, until a text is in the prompt.

    After `times` the model gives in and makes it rightly, so that no test runs for ever.
    """

    mistake: Callable
    call: tuple
    until: str
    times: int
    made: int = 0

    def answer(self):
        self.made += 1
        return (self.mistake if self.made <= self.times else mistakes.right)(*self.call)


class Model(Scripted):
    """Each turn takes the next of `steps`: a text, a `Habit`, or a call's name, arguments, words.

    A name may be the end of an offered tool's. A request for a title or a summary takes no step.
    """

    def __init__(self, window=32_768):
        super().__init__(self._answer)
        self.window, self.steps, self.refusals = window, deque(), []
        self.has_tools = True
        _qwen3()  # Here, because a skip or a failure on the server's thread would be lost.
        self.paths["/v1/models"] = lambda _: {"data": [{"id": NAME, "max_model_len": self.window}]}

    def saw(self, text):
        return any(text in text_of(each) for call in self.calls for each in call.body["messages"])

    def _answer(self, seen):
        body = seen.body
        if refusal := malformed(body):
            self.refusals.append(refusal)
            return failure(400, refusal)
        if body.get("tools") and not self.has_tools:
            return failure(400, f"{NAME} does not support tools")
        size = count(body)
        wanted = size + (body.get("max_tokens") or body.get("max_completion_tokens") or 1)
        if wanted > self.window:
            self.refusals.append(
                f"This model's maximum context length is {self.window} tokens. "
                f"However, you requested {wanted} tokens."
            )
            return failure(400, self.refusals[-1])
        message = self._next_message(body)
        if callable(message):
            return message(seen)
        for call in message.get("tool_calls", ()):
            call["id"] = f"call_{len(self.calls)}"
        return _reply(*_cut_at_cap(message, body, self.window - size), size, body.get("stream"))

    def _next_message(self, body):
        offered, last = tools_of(body), body["messages"][-1]
        prompted = "<tool_call>" in text_of(body["messages"][0]) and not self.has_tools
        while self.steps and isinstance(self.steps[0], Habit) and self.saw(self.steps[0].until):
            self.steps.popleft()
        step = self.steps[0] if self.steps else DONE
        asks_for_summary = (
            last["role"] == "user" and "summary" in text_of(last) and _has_history(body)
        )
        scripted_text = self.steps and isinstance(step, str)
        if asks_for_summary or not (offered or prompted or scripted_text):
            return {"content": SUMMARY}
        if isinstance(step, Habit):
            return step.answer()
        if self.steps:
            self.steps.popleft()
        if isinstance(step, str):
            return {"content": step}
        name = next((each for each in offered if each.endswith(step[0])), step[0])
        if prompted:
            return mistakes.as_prompted(name, step[1])
        return mistakes.right(name, step[1]) | {"content": step[2] if step[2:] else None}


def _has_history(body):
    return any(each["role"] == "assistant" for each in body["messages"])


def _cut_at_cap(message, body, room):
    """Cut a call's arguments where the cap or the window ends. Gives the reason to finish too."""
    cap = body.get("max_tokens") or body.get("max_completion_tokens") or room
    for call in message.get("tool_calls", ()):
        written = call["function"]["arguments"]
        if (tokens := len(_qwen3()[1].encode(written))) > cap:
            call["function"]["arguments"] = written[: len(written) * cap // tokens]
            return message, "length"
    return message, "tool_calls" if "tool_calls" in message else "stop"


def _reply(message, finish, size, stream):
    """Every reply has the same id, as some servers' do."""
    message = {"role": "assistant", **message}
    whole = completion(prompt_tokens=size, completion_tokens=20, finish=finish)
    whole["choices"][0]["message"] = message
    if not stream:
        return whole
    said = chunk(choices=[{"index": 0, "delta": message, "finish_reason": None}])
    ending = [chunk(finish=finish), chunk(choices=[], usage=whole["usage"]), b"data: [DONE]\n\n"]
    return Events([said, *ending])
