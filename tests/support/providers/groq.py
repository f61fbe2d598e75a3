import uuid

from tests.support.providers.chat import Chat, cap_of, choice, finish, images_in, usage, whole_calls
from tests.support.providers.strict import pieces, unknown

MOST_OUTPUT = 65_536
# groq's request and message types. LiteLLM also sends it `stream_options`.
FIELDS = (
    "messages model citation_options compound_custom disable_tool_validation documents "
    "frequency_penalty function_call functions include_reasoning logit_bias logprobs "
    "max_completion_tokens max_tokens metadata n parallel_tool_calls presence_penalty "
    "reasoning_effort reasoning_format response_format search_settings seed service_tier stop "
    "store stream stream_options temperature tool_choice tools top_logprobs top_p user"
)
MESSAGE_FIELDS = {
    "assistant": "role content function_call name reasoning tool_calls",
    "tool": "role content tool_call_id name",
}


class Groq(Chat):
    engine = "groq"
    models = ("openai/gpt-oss-120b",)
    reasoning_field = "reasoning"

    def call_id(self, position):
        return f"fc_{uuid.uuid5(uuid.NAMESPACE_OID, self.unique(16))}"

    def check_chat(self, body):
        if field := unknown(body, FIELDS):
            # musistudio/llms#64
            raise self.refusal(f"property '{field}' is unsupported")
        for n, message in enumerate(body["messages"]):
            role, at = message["role"], f"'messages.{n}'"
            if field := unknown(message, MESSAGE_FIELDS.get(role, "role content name")):
                # janhq/jan#8136. Also reported of `annotations`.
                raise self.refusal(
                    f"{at} : for 'role:{role}' the following must be satisfied[({at} : property "
                    f"'{field}' is unsupported)]"
                )
            parts = message["content"] if isinstance(message.get("content"), list) else ()
            if images_in(message) or any(part["type"] == "thinking" for part in parts):
                # groq: an assistant's parts are text. LiteLLM: this model reads no images.
                raise self.refusal(f"messages[{n}].content must be a string")
        if body.get("reasoning_effort") not in (None, "low", "medium", "high"):
            # groq, as is the next.
            raise self.refusal("`reasoning_effort` must be one of `low`, `medium`, or `high`")
        if body.get("n", 1) != 1:
            raise self.refusal("'n' : number must be at most 1")
        if cap_of(body) > MOST_OUTPUT:
            # Reported. The limit is from LiteLLM's model table.
            raise self.refusal(
                f"`max_completion_tokens` must be less than or equal to `{MOST_OUTPUT}`"
            )

    def chunks(self, body, step):
        """Each call comes whole, and the usage is under its own key."""
        yield choice({"role": "assistant", "content": ""}) | {"x_groq": {"id": "req_1"}}
        for each in pieces(step.thought):
            yield choice({"reasoning": each, "channel": "analysis"})
        yield from (choice({"content": each}) for each in pieces(step.text))
        yield from (choice({"tool_calls": [call]}) for call in whole_calls(step))
        yield choice({}, finish(step)) | {"x_groq": {"id": "req_1", "usage": usage(step)}}
        if body.get("stream_options"):
            yield {"choices": [], "usage": usage(step)}
