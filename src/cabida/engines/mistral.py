from cabida.core.conversation import Json
from cabida.core.errors import Untranslatable
from cabida.engines.generic import PLAIN_NAMES, USUAL_EDITS, Engine
from cabida.engines.quirks.calls import call_ids
from cabida.engines.quirks.reasoning import chat_reasoning
from cabida.engines.quirks.roles import system_only_first
from cabida.engines.quirks.settings import leaving_out
from cabida.engines.quirks.transforms import Edited, Target, each_entry, without

# Its validator refuses any other.
_FIELDS = {
    *("model", "messages", "max_tokens", "max_completion_tokens", "min_tokens", "stream", "stop"),
    *("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty", "random_seed"),
    *("repetition_penalty", "response_format", "tools", "tool_choice", "parallel_tool_calls", "n"),
    *("prediction", "metadata", "prompt_mode", "prompt_cache_key", "reasoning_effort", "logprobs"),
    *("top_logprobs", "prompt_logprobs", "top_prompt_logprobs", "safe_prompt", "guardrails"),
    *("service_tier", "watermarking", "stream_options"),
}
_DEMANDS = {"audio", "logit_bias", "web_search_options", "functions"}
_MESSAGE_FIELDS = {"role", "content", "tool_calls", "tool_call_id", "prefix"}
HOTTEST = 1.5


def known_fields(body: Json, target: Target) -> Edited:
    unknown = [key for key in body if key not in _FIELDS]
    if demanded := [key for key in unknown if key in _DEMANDS and body[key]]:
        raise Untranslatable(f"This provider does not take `{demanded[0]}`.")
    seeded = {"random_seed": body["seed"]} | body if "seed" in body else body
    return leaving_out(*unknown)(seeded, target)


def known_message_fields(body: Json, target: Target) -> Edited:
    def message(entry: Json) -> Json | None:
        if entry["role"] == "assistant" and not (entry.get("content") or entry.get("tool_calls")):
            return None
        known = _MESSAGE_FIELDS | ({"name"} if entry["role"] == "tool" else set())
        return without(entry, entry.keys() - known)

    return each_entry(body, message, "left out empty messages and unknown fields")


def temperature(body: Json, target: Target) -> Edited:
    too_hot = (body.get("temperature") or 0) > HOTTEST
    return (
        (body | {"temperature": HOTTEST}, f"set the temperature to {HOTTEST}") if too_hot else None
    )


def turn_order(body: Json, target: Target) -> Edited:
    messages: list[Json] = []
    for message in body["messages"]:
        if message["role"] == "user" and messages and messages[-1]["role"] == "tool":
            messages.append({"role": "assistant", "content": "OK."})
        messages.append(message)
    if messages and messages[-1]["role"] == "assistant" and not messages[-1].get("prefix"):
        raise Untranslatable(
            "This provider cannot answer a conversation that ends with its own turn."
        )
    added = len(messages) > len(body["messages"])
    return (
        (body | {"messages": messages}, "put a short answer after tool results") if added else None
    )


class Mistral(Engine):
    name = "mistral"
    telemetry_name = "mistral_ai"
    base_url = "https://api.mistral.ai/v1"
    key_env = "MISTRAL_API_KEY"
    takes_stream_options = False
    chat_edits = (
        *(call_ids("[a-zA-Z0-9]{9}"), chat_reasoning(blocks=True), *USUAL_EDITS, system_only_first),
        *(known_fields, known_message_fields, temperature, turn_order),
    )
    price_lists = ("mistral",)
    bare_names = PLAIN_NAMES


ENGINE = Mistral()
