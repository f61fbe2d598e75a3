from cabida.core.change import Change
from cabida.core.conversation import Json
from cabida.core.errors import Untranslatable
from cabida.engines.generic import PLAIN_NAMES, USUAL_TRANSFORMS, Engine
from cabida.engines.quirks import tools
from cabida.engines.quirks.reasoning import keep_reasoning
from cabida.engines.quirks.settings import leave_out
from cabida.engines.quirks.transforms import Target
from cabida.wire.body_edits import Edit, map_entries, without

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
MAX_TEMPERATURE = 1.5


def drop_unknown_fields(body: Json, target: Target) -> Edit | None:
    unknown = [key for key in body if key not in _FIELDS]
    if demanded := [key for key in unknown if key in _DEMANDS and body[key]]:
        raise Untranslatable(f"This provider does not take `{demanded[0]}`.")
    seeded = {"random_seed": body["seed"]} | body if "seed" in body else body
    return leave_out(*unknown)(seeded, target)


def drop_unknown_message_fields(body: Json, target: Target) -> Edit | None:
    def message(entry: Json) -> Json | None:
        if entry["role"] == "assistant" and not (entry.get("content") or entry.get("tool_calls")):
            return None
        known = _MESSAGE_FIELDS | ({"name"} if entry["role"] == "tool" else set())
        return without(entry, entry.keys() - known)

    return map_entries(
        body, message, Change("messages", "left out empty messages and unknown fields")
    )


def temperature(body: Json, target: Target) -> Edit | None:
    if (body.get("temperature") or 0) <= MAX_TEMPERATURE:
        return None
    change = Change("settings", f"set the temperature to {MAX_TEMPERATURE}")
    return Edit(body | {"temperature": MAX_TEMPERATURE}, change)


def refuse_prefill(body: Json, target: Target) -> Edit | None:
    last = body["messages"][-1]
    if last["role"] == "assistant" and not last.get("prefix"):
        raise Untranslatable(
            "This provider cannot answer a conversation that ends with its own turn."
        )
    return None


class Mistral(Engine):
    name = "mistral"
    telemetry_name = "mistral_ai"
    base_url = "https://api.mistral.ai/v1"
    key_env = "MISTRAL_API_KEY"
    takes_stream_options = False
    takes_empty_lists = True
    tool_rules = tools.MISTRAL
    chat_transforms = (
        keep_reasoning(blocks=True),
        *USUAL_TRANSFORMS,
        *(drop_unknown_fields, drop_unknown_message_fields, temperature, refuse_prefill),
    )
    price_lists = ("mistral",)
    bare_names = PLAIN_NAMES


ENGINE = Mistral()
