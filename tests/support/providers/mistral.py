import re
from itertools import pairwise

from jsonschema import Draft7Validator

from tests.support.providers import tools
from tests.support.providers.chat import Chat, calls_of, choice, finish, usage, whole_calls
from tests.support.providers.strict import Refusal, pieces, unknown

# mistralai's request and message models.
FIELDS = (
    "model messages temperature top_p max_tokens stream stop random_seed metadata response_format "
    "tools tool_choice presence_penalty frequency_penalty min_tokens repetition_penalty top_k "
    "logprobs top_logprobs prompt_logprobs top_prompt_logprobs n prediction parallel_tool_calls "
    "reasoning_effort prompt_mode guardrails prompt_cache_key service_tier watermarking safe_prompt"
)
MESSAGE_FIELDS = {
    "system": "role content",
    "user": "role content",
    "assistant": "role content tool_calls prefix",
    "tool": "role content tool_call_id name",
}
# mistral-common's validator, with `user` after `tool` refused as its older versions do.
MAY_FOLLOW = {
    "system": ("system", "user", "assistant"),
    "user": ("system", "user", "assistant"),
    "assistant": ("user", "assistant", "tool"),
    "tool": ("assistant", "tool"),
}


class Mistral(Chat):
    """Its reasoning is a block of the content, in a stream too."""

    engine = "mistral"
    models = ("magistral-medium-latest",)

    def refusal(self, message, status=400, type="invalid_request_error"):
        flat = {"object": "error", "message": message, "type": type, "param": None, "code": None}
        return Refusal(status, flat)

    def call_id(self, position):
        return self.unique(9)

    def schema_error(self, schema):
        return tools.schema_error(schema, Draft7Validator, patterns=True)  # mistral-common

    def check_chat(self, body):
        if field := unknown(body, FIELDS):
            # Gitlawb/openclaude#739, openai/openai-agents-python#442
            raise self._invalid("extra_forbidden", "Extra inputs are not permitted", field)
        if body.get("reasoning_effort") not in (None, "none", "high"):
            # LiteLLM's levels for this model, in mistral-common's words.
            effort = body["reasoning_effort"]
            raise self.refusal(f"reasoning_effort={effort!r} is not supported for this model")
        for n, message in enumerate(body["messages"]):
            self._check_message(n, message)
        self._check_order(body["messages"])

    def _check_message(self, n, message):
        role = message["role"]
        if role not in MESSAGE_FIELDS:
            # mistralai: the roles.
            words = f"Input tag '{role}' found using 'role' does not match any of the expected tags"
            raise self._invalid("union_tag_invalid", words, "messages", n)
        if field := unknown(message, MESSAGE_FIELDS[role]):
            # BerriAI/litellm#30835
            words = "Extra inputs are not permitted"
            raise self._invalid("extra_forbidden", words, "messages", n, role, field)
        for call in calls_of(message):
            if field := unknown(call, "id type function index"):
                # mistralai: a call's fields.
                words = "Extra inputs are not permitted"
                raise self._invalid("extra_forbidden", words, "messages", n, "tool_calls", field)
        ids = [call["id"] for call in calls_of(message)]
        for each in [message["tool_call_id"]] if role == "tool" else ids:
            if not re.fullmatch(r"[a-zA-Z0-9]{9}", each):
                # mistral-common, as are all that follow.
                raise self.refusal(
                    f"Tool call id was {each} but must be a-z, A-Z, 0-9, with a length of 9."
                )
        if role == "assistant" and not (message.get("content") or ids):
            raise self.refusal(
                "Assistant message must have either content or tool_calls, but not none."
            )

    def _check_order(self, messages):
        for before, role in pairwise(message["role"] for message in messages):
            if role not in MAY_FOLLOW[before]:
                raise self.refusal(f"Unexpected role '{role}' after role '{before}'")
        last = messages[-1]
        if last["role"] not in ("user", "tool") and not last.get("prefix"):
            raise self.refusal(
                "Expected last role User or Tool (or Assistant with prefix True) for serving but "
                f"got {last['role']}"
            )
        calls = [call["id"] for message in messages for call in calls_of(message)]
        results = [message["tool_call_id"] for message in messages if message["role"] == "tool"]
        if sorted(calls) != sorted(results):
            raise self.refusal("Not the same number of function calls and responses")

    def _invalid(self, kind, words, *at):
        return self.refusal({"detail": [{"type": kind, "loc": ["body", *at], "msg": words}]}, 422)

    def message(self, step):
        text = [{"type": "text", "text": step.text}] if step.text else []
        content = [_thinking(step.thought), *text]
        return {"role": "assistant", "content": content, "tool_calls": whole_calls(step) or None}

    def chunks(self, body, step):
        """Every call comes whole in the last chunk, with the finish and the usage."""
        yield choice({"role": "assistant", "content": ""})
        yield from (choice({"content": [_thinking(each)]}) for each in pieces(step.thought))
        yield from (choice({"content": each}) for each in pieces(step.text))
        calls = {"tool_calls": whole_calls(step)} if step.calls else {}
        yield choice({"content": ""} | calls, finish(step)) | {"usage": usage(step)}


def _thinking(text):
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}
