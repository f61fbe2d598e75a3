from dataclasses import dataclass

from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from tests.support.providers import tools
from tests.support.providers.chat import Chat, calls_of, cap_of, images_in, strict_schemas
from tests.support.providers.responses import Responses, items_of
from tests.support.providers.strict import open_object, optional_properties, unknown

CHAT_FIELDS = " ".join(CompletionCreateParamsStreaming.__annotations__)
RESPONSES_FIELDS = " ".join(ResponseCreateParamsStreaming.__annotations__)
ID_PREFIXES = {"message": "msg", "function_call": "fc", "reasoning": "rs"}
LEVELS = ("low", "medium", "high", "xhigh")


@dataclass(frozen=True)
class Model:
    efforts: tuple[str, ...]
    default_effort: str = "none"
    most_output: int = 128_000


# LiteLLM's model table, and pydantic-ai's profiles.
MODELS = {
    "gpt-6-astra": Model((*LEVELS, "max"), "medium"),
    "gpt-5.5": Model(("none", *LEVELS), "medium"),
    "gpt-5.3-codex": Model(("none", *LEVELS)),
    "gpt-5.2": Model(("none", *LEVELS)),
    "gpt-4.1": Model((), most_output=32_768),
}


class OpenAI(Chat, Responses):
    engine = "openai"
    models = tuple(MODELS)

    def message(self, step):
        return super().message(step) | {"refusal": None, "annotations": []}

    def reasons(self, body):
        return (_effort(body) or MODELS[body["model"]].default_effort) != "none"

    def schema_error(self, schema):
        if error := super().schema_error(schema) or tools.schema_error(schema, patterns=True):
            return error  # LiteLLM, for patterns.
        if schema.keys() & {*tools.UNIONS, "enum", "not"}:
            # langchain-ai/langchainjs#9804
            return "schema must not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level."
        if "properties" not in schema:
            return "object schema missing properties."  # github/github-mcp-server#1548
        # spacelift-io/spacectl#402
        return "array schema missing items." if tools.lacks_items(schema) else None

    def check_chat(self, body):
        name, model = body["model"], MODELS[body["model"]]
        if "codex" in name:
            # aaif-goose/goose#2564
            raise self.refusal(
                "This model is only supported in v1/responses and not in v1/chat/completions.", 404
            )
        self._check_settings(body, CHAT_FIELDS)
        with_effort = name == "gpt-5.5" and _effort(body) not in (None, "none")
        if body.get("tools") and (with_effort or name == "gpt-6-astra"):
            # BerriAI/litellm#34569, genkit-ai/genkit#6303
            raise self.refusal(
                f"Function tools with reasoning_effort are not supported for {name} in "
                "/v1/chat/completions. Please use /v1/responses instead."
            )
        for field in ("max_tokens", "stop") if model.efforts else ():
            if body.get(field):
                # openai and LiteLLM: reasoning models take neither.
                raise self._unsupported(field)
        if cap_of(body) > model.most_output:
            # Reported.
            raise self.refusal(
                f"max_tokens is too large: {cap_of(body)}. This model supports at most "
                f"{model.most_output} completion tokens, whereas you provided {cap_of(body)}."
            )
        if body.get("stream_options") and not body.get("stream"):
            # openai: "Only set this when you set `stream: true`".
            raise self.refusal(
                "The 'stream_options' parameter is only allowed when 'stream' is enabled."
            )
        for n, message in enumerate(body["messages"]):
            self._check_message(f"messages[{n}]", message)
        self.check_pairing(body)

    def _check_message(self, at, message):
        for n, call in enumerate(calls_of(message)):
            self._check_length(f"{at}.tool_calls[{n}].id", call["id"], 40)
        if message.get("tool_calls") == []:
            # Reported.
            raise self.refusal(
                f"Invalid '{at}.tool_calls': empty array. Expected an array with minimum length 1."
            )
        if message["role"] != "user" and images_in(message):
            # openai: only a user's content has image parts.
            raise self.refusal(
                f"Invalid '{at}'. Image URLs are only allowed for messages with role 'user', but "
                f"this message with role '{message['role']}' contains an image URL."
            )
        for part in message["content"] if isinstance(message.get("content"), list) else ():
            if part["type"] not in ("text", "image_url", "input_audio", "refusal", "file"):
                # openai: the types of a content part.
                raise self.refusal(
                    f"Invalid value: '{part['type']}'. Supported values are: 'text', 'image_url', "
                    "'input_audio', 'refusal', 'audio', and 'file'."
                )
            if part["type"] == "input_audio":
                # Recorded: test_multimodal_tool_return_matrix[direct-url-audio-openai_chat]#2
                raise self.refusal(
                    f"Invalid '{at}'. Content blocks are expected to be either text or image_url "
                    "type.",
                    param=at,
                    code="invalid_value",
                )

    def check_responses(self, body):
        self._check_settings(body, RESPONSES_FIELDS)
        if (cap := body.get("max_output_tokens") or 16) < 16:
            # Reported.
            raise self.refusal(
                "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16, "
                f"but got {cap} instead."
            )
        items = items_of(body)
        for n, item in enumerate(items):
            self._check_item(f"input[{n}]", item)
            if item.get("type") == "reasoning":
                self._check_reasoning(f"input[{n}]", item, body)
                following = items[n + 1] if items[n + 1 :] else {}
                if item.get("id") and following.get("role") == "user":
                    # Recorded: test_openai_responses_thinking_with_modified_history#1
                    raise self.refusal(
                        f"Item '{item['id']}' of type 'reasoning' was provided without its "
                        "required following item.",
                        param="input",
                    )
            needed = self.reasoning_before.get(item.get("id"))
            if needed and needed not in [each.get("id") for each in items]:
                # Reported.
                raise self.refusal(
                    f"Item '{item['id']}' of type '{item['type']}' was provided without its "
                    f"required 'reasoning' item: '{needed}'."
                )
        calls, outputs = (
            {item["call_id"] for item in items if item.get("type") == kind}
            for kind in ("function_call", "function_call_output")
        )
        if calls - outputs:
            # Reported, as is the next.
            raise self.refusal(f"No tool output found for function call {min(calls - outputs)}.")
        if outputs - calls and not body.get("previous_response_id"):
            raise self.refusal(
                f"No tool call found for function call output with call_id {min(outputs - calls)}."
            )

    def _check_item(self, at, item):
        # can1357/oh-my-pi#284
        for key in ("id", "call_id"):
            self._check_length(f"{at}.{key}", item.get(key) or "", 64)
        prefix = ID_PREFIXES.get(item.get("type"), "")
        if not (item.get("id") or prefix).startswith(prefix):
            # Wei-Shaw/sub2api#5413
            raise self.refusal(
                f"Invalid '{at}.id': '{item['id']}'. Expected an ID that begins with '{prefix}'."
            )
        known = "type id call_id name namespace arguments status caller"
        if item.get("type") == "function_call" and (field := unknown(item, known)):
            # Reported, of the `parsed_arguments` that the SDK's stream helper adds.
            raise self.refusal(f"Unknown parameter: '{at}.{field}'.", code="unknown_parameter")
        parts = item["content"] if isinstance(item.get("content"), list) else ()
        if item.get("role") == "assistant" and any(p["type"] == "input_text" for p in parts):
            # Reported.
            raise self.refusal(
                "Invalid value: 'input_text'. Supported values are: 'output_text' and 'refusal'."
            )

    def _check_reasoning(self, at, item, body):
        if item.get("content"):
            # Reported.
            raise self.refusal(
                f"Invalid '{at}.content': array too long. Expected an array with maximum length 0, "
                f"but got an array with length {len(item['content'])} instead."
            )
        if item.get("encrypted_content"):
            if not self.is_own_reasoning(item):
                # Wei-Shaw/sub2api#3138, openai/openai-agents-python#2063
                raise self.refusal(
                    f"The encrypted content {item['encrypted_content'][:4]}... could not be "
                    "verified. Reason: Encrypted content could not be decrypted or parsed.",
                    code="invalid_encrypted_content",
                )
        elif item.get("id") and (body.get("store") is False or item["id"] not in self.stored):
            # vercel/ai#7543, NousResearch/hermes-agent#10217
            unstored = " Items are not persisted when `store` is set to false."
            unstored *= body.get("store") is False
            raise self.refusal(f"Item with id '{item['id']}' not found.{unstored}", 404)

    def _check_settings(self, body, fields):
        model, effort = MODELS[body["model"]], _effort(body)
        if field := unknown(body, fields):
            # openai: the request's fields.
            raise self.refusal(f"Unknown parameter: '{field}'.", code="unknown_parameter")
        if body.get("temperature", 0) < 0:
            # Recorded: test_openai_responses_model_http_error#0
            raise self.refusal(
                "Invalid 'temperature': decimal below minimum value. Expected a value >= 0, but "
                f"got {body['temperature']} instead.",
                param="temperature",
                code="decimal_below_min_value",
            )
        efforts = [each for each in model.efforts if each != "max" or "input" in body]
        if effort and effort not in efforts:
            # pydantic-ai, which also found that Chat takes `max` for no model.
            raise self.refusal(
                f"Unsupported value: '{effort}' is not supported with the '{body['model']}' model.",
                code="unsupported_value",
            )
        for field in ("temperature", "top_p") if self.reasons(body) else ():
            if body.get(field) not in (None, 1):
                # pydantic-ai, bolna-ai/bolna#1019
                raise self._unsupported(field)
        for schema in strict_schemas(body):
            if open_object(schema):
                # openai's `to_strict_json_schema`, as is the next.
                raise self.refusal(
                    "Invalid schema: 'additionalProperties' is required to be supplied and to be "
                    "false."
                )
            if optional := optional_properties(schema):
                raise self.refusal(
                    "Invalid schema: 'required' is required to be supplied and to be an array "
                    f"including every key in properties. Missing '{optional[0]}'."
                )
        # openai: "a maximum length of 64 characters".
        self._check_length("safety_identifier", body.get("safety_identifier") or "", 64)

    def _check_length(self, at, text, most):
        if len(text) > most:
            # Reported.
            raise self.refusal(
                f"Invalid '{at}': string too long. Expected a string with maximum length {most}, "
                f"but got a string with length {len(text)} instead.",
                code="string_above_max_length",
            )

    def _unsupported(self, field):
        message = f"Unsupported parameter: '{field}' is not supported with this model."
        return self.refusal(message, param=field, code="unsupported_parameter")


def _effort(body):
    return body.get("reasoning_effort") or (body.get("reasoning") or {}).get("effort")
