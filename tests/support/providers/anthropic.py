import json
import re

from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming

from tests.support.providers import tools
from tests.support.providers.strict import (
    OUTPUT_TOKENS,
    Refusal,
    Strict,
    nodes,
    open_object,
    optional_properties,
    pieces,
    unknown,
    without,
)

OPUS, HAIKU = "claude-opus-5-5", "claude-haiku-4-5"
MOST_OUTPUT = {OPUS: 128_000, HAIKU: 64_000}
SAMPLING = ("temperature", "top_p", "top_k")
FIELDS = " ".join([*MessageCreateParamsStreaming.__annotations__, *SAMPLING])
BLOCK_FIELDS = {
    "text": "type text citations cache_control",
    "thinking": "type thinking signature",
    "tool_use": "type id name input caller toolset_name cache_control",
    "tool_result": "type tool_use_id content is_error toolset_name cache_control",
}
BOUNDS = "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength maxItems"
KEY = "^[a-zA-Z0-9_.-]{1,64}$"
IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")


class Anthropic(Strict):
    """Opus always thinks. Haiku thinks if given a budget, and only at the start of its turn."""

    engine = "anthropic"
    models = (OPUS, HAIKU)
    tool_prompt_tokens = 400

    def refusal(self, message, status=400, type="invalid_request_error"):
        return Refusal(status, {"type": "error", "error": {"type": type, "message": message}})

    def call_id(self, position):
        return f"toolu_01{self.unique(22)}"

    def check_tools(self, body):
        if tools.refused_name(body, "[a-zA-Z0-9_-]{1,128}"):
            # LiteLLM
            raise self.refusal("tools.0.custom.name: String should match '^[a-zA-Z0-9_-]{1,128}$'")
        for schema in tools.schemas_of(body):
            if error := self.schema_error(schema):
                raise self.refusal(f"tools.0.custom.input_schema: {error}")

    def schema_error(self, schema):
        if schema.keys() & tools.UNIONS:
            # makenotion/notion-mcp-server#340
            return "input_schema does not support oneOf, allOf, or anyOf at the top level"
        # Reported, as is the next.
        if super().schema_error(schema):
            return "JSON schema is invalid. It must match JSON Schema draft 2020-12"
        if not all(re.fullmatch(KEY, key) for key in schema.get("properties", ())):
            return f"Property keys should match pattern '{KEY}'"
        return None

    def check_messages(self, body):
        if field := unknown(body, FIELDS):
            # anthropic: the request's fields.
            raise self.refusal(f"{field}: Extra inputs are not permitted")
        if "max_tokens" not in body:
            # anthropic
            raise self.refusal("max_tokens: Field required")
        if body["max_tokens"] > (most := MOST_OUTPUT[body["model"]]):
            # Reported. The limits are from LiteLLM's model table.
            raise self.refusal(
                f"max_tokens: {body['max_tokens']} > {most}, which is the maximum allowed number "
                f"of output tokens for {body['model']}"
            )
        (self._check_opus if body["model"] == OPUS else self._check_haiku)(body)
        self._check_schemas(body)
        self._check_markers(body)
        for n, message in enumerate(body["messages"]):
            self._check_message(body, n, message)
        self._check_pairing(body["messages"])

    def _check_opus(self, body):
        if field := next((each for each in SAMPLING if body.get(each) not in (None, 1)), None):
            # pydantic-ai and LiteLLM, as are the next three.
            raise self.refusal(f"`{field}` is deprecated for this model.")
        if (kind := _thinking(body)) in ("enabled", "disabled"):
            raise self.refusal(
                f'"thinking.type.{kind}" is not supported for this model. Use '
                '"thinking.type.adaptive" and "output_config.effort" to control thinking behavior.'
            )
        if _forces_a_tool(body):
            raise self.refusal(
                'tool_choice: type "tool" and "any" are not supported for this model.'
            )
        if body["messages"][-1]["role"] == "assistant":
            raise self.refusal(
                "This model does not support assistant message prefill. The conversation must end "
                "with a user message."
            )
        if _effort(body) not in (None, "low", "medium", "high", "xhigh", "max"):
            # Recorded: test_anthropic_explicit_effort_xhigh_unsupported_model_errors#0
            raise self.refusal(
                f"This model does not support effort level '{_effort(body)}'. Supported levels: "
                "high, low, max, medium, xhigh."
            )

    def _check_haiku(self, body):
        if _effort(body):
            # pydantic-ai, as are the next three.
            raise self.refusal("This model does not support the effort parameter.")
        if _thinking(body) == "adaptive":
            raise self.refusal("adaptive thinking is not supported on this model")
        if "temperature" in body and "top_p" in body:
            raise self.refusal(
                "`temperature` and `top_p` cannot both be specified for this model. Please use "
                "only one."
            )
        if any(message["role"] == "system" for message in body["messages"]):
            raise self.refusal("role 'system' is not supported on this model")
        if body.get("temperature", 1) > 1:
            # Reported.
            raise self.refusal("temperature: range: 0..1")
        if _thinking(body) == "enabled":
            self._check_manual_thinking(body)

    def _check_manual_thinking(self, body):
        budget = body["thinking"]["budget_tokens"]
        if budget < 1024:
            # anthropic: "Must be ≥1024 and less than `max_tokens`".
            raise self.refusal(
                "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024"
            )
        if budget >= body["max_tokens"]:
            raise self.refusal("`max_tokens` must be greater than `thinking.budget_tokens`.")
        if body.get("temperature", 1) != 1 or body.get("top_p", 1) < 0.95 or "top_k" in body:
            # pydantic-ai, as is the next.
            raise self.refusal("`temperature` may only be set to 1 when thinking is enabled.")
        if _forces_a_tool(body):
            raise self.refusal("Thinking may not be enabled when tool_choice forces tool use.")
        if (n := _turn_begun_at(body)) is not None:
            found = _blocks(body["messages"][n])[0]["type"]
            if found not in ("thinking", "redacted_thinking"):
                # pydantic/pydantic-ai#2075
                raise self.refusal(
                    f"messages.{n}.content.0.type: Expected `thinking` or `redacted_thinking`, but "
                    f"found `{found}`. When `thinking` is enabled, a final `assistant` message "
                    "must start with a thinking block."
                )

    def _check_schemas(self, body):
        schemas = [tool["input_schema"] for tool in body.get("tools", ()) if tool.get("strict")]
        if output := body.get("output_config", {}).get("format"):
            schemas.append(output["schema"])
        # anthropic's `transform_schema` and pydantic-ai, for all three.
        for node in (each for each in nodes(schemas) if isinstance(each.get("type"), str | list)):
            bounds = [key for key in node if key in BOUNDS.split()]
            if bounds := bounds + ["minItems"] * (node.get("minItems", 0) > 1):
                raise self.refusal(
                    f"For '{node['type']}' type, properties {', '.join(bounds)} are not supported"
                )
        if open_object(schemas):
            raise self.refusal(
                "For 'object' type, 'additionalProperties' must be explicitly set to false"
            )
        if (optional := len(optional_properties(schemas))) > 24:
            raise self.refusal(f"Schemas contains too many optional parameters ({optional})")

    def _check_markers(self, body):
        if (found := sum(bool(each.get("cache_control")) for each in nodes(body))) > 4:
            # Reported.
            raise self.refusal(
                f"A maximum of 4 blocks with cache_control may be provided. Found {found}."
            )

    def _check_message(self, body, n, message):
        if field := unknown(message, "role content"):
            # anthropic: a message's fields.
            raise self.refusal(f"messages.{n}.{field}: Extra inputs are not permitted")
        if not message["content"] and (message["role"] == "user" or n < len(body["messages"]) - 1):
            # Reported.
            raise self.refusal(
                f"messages.{n}: all messages must have non-empty content except for the optional "
                "final assistant message"
            )
        for m, block in enumerate(_blocks(message)):
            self._check_block(f"messages.{n}.content.{m}", block)
            if block["type"] in ("thinking", "redacted_thinking"):
                self._check_signature(f"messages.{n}.content.{m}", block, body, n)

    def _check_block(self, at, block):
        kind = block["type"]
        if kind in BLOCK_FIELDS and (field := unknown(block, BLOCK_FIELDS[kind])):
            # anthropic: each block's fields.
            raise self.refusal(f"{at}.{kind}.{field}: Extra inputs are not permitted")
        if kind == "text" and not block["text"].strip():
            # Reported, as is the next.
            raise self.refusal("messages: text content blocks must contain non-whitespace text")
        if kind == "tool_use" and not re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]):
            raise self.refusal(f"{at}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'")
        if kind == "image" and block["source"].get("media_type", "image/png") not in IMAGE_TYPES:
            # anthropic
            raise self.refusal(
                f"{at}.image.source.base64.media_type: Input should be 'image/jpeg', 'image/png', "
                "'image/gif' or 'image/webp'"
            )

    def _check_signature(self, at, block, body, n):
        signature, thought = block.get("signature") or "", block.get("thinking")
        if signature[:64] != self.signature(thought)[:64]:
            # LiteLLM
            raise self.refusal(f"{at}: Invalid `signature` in `thinking` block")
        binding = body.get("thinking", {}).get("block_binding", {})
        binds = body["model"] == OPUS and binding.get("prefix_mismatch_behavior") != "drop_block"
        if binds and signature[64:] not in ("", self._binding(body, n)):
            # pydantic/pydantic-ai#7989, anomalyco/opencode#46848
            raise self.refusal(
                f"{at}: Invalid `signature` in `thinking` block. The block is bound to a different "
                "conversation."
            )

    def _check_pairing(self, messages):
        waiting, seen = set(), set()
        # Reported, all three.
        for message in [*_merged(messages), {"role": "user", "content": []}]:
            blocks = message["content"]
            results = [each["tool_use_id"] for each in blocks if each["type"] == "tool_result"]
            if stray := set(results) - waiting:
                raise self.refusal(
                    f"unexpected `tool_use_id` found in `tool_result` blocks: {min(stray)}. Each "
                    "`tool_result` block must have a corresponding `tool_use` block in the "
                    "previous message."
                )
            if missing := waiting - {each.get("tool_use_id") for each in blocks[: len(results)]}:
                raise self.refusal(
                    "`tool_use` ids were found without `tool_result` blocks immediately after: "
                    f"{min(missing)}."
                )
            ids = [each["id"] for each in blocks if each["type"] == "tool_use"]
            if len(waiting := set(ids)) < len(ids) or waiting & seen:
                raise self.refusal("`tool_use` ids must be unique")
            seen |= waiting

    def _binding(self, body, end):
        """Stands for the system text, the tools and the messages before `end`."""
        said = [
            [block for block in _blocks(message) if block["type"] != "thinking"]
            for message in body["messages"][:end]
        ]
        system = _blocks({"content": body.get("system")})
        return self.signature(without([system, body.get("tools"), said], "cache_control"))[:64]

    def whole_messages(self, body, step):
        content = [{"type": "text", "text": step.text}] if step.text else []
        content += [
            {"type": "tool_use", "id": call.id, "name": call.name}
            | {"input": json.loads(call.arguments), "caller": {"type": "direct"}}
            for call in step.calls
        ]
        opus = body["model"] == OPUS
        if opus or (_thinking(body) == "enabled" and _turn_begun_at(body) is None):
            binding = self._binding(body, len(body["messages"])) if opus else ""
            signature = self.issue(self.signature(step.thought)[:64] + binding)
            content.insert(
                0, {"type": "thinking", "thinking": step.thought, "signature": signature}
            )
        return {
            "id": f"msg_01{self.unique(22)}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": "tool_use" if step.calls else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": step.input_tokens, "output_tokens": OUTPUT_TOKENS},
        }

    def stream_messages(self, body, step):
        reply = self.whole_messages(body, step)
        usage = reply["usage"] | {"output_tokens": 1}
        begun = reply | {"content": [], "stop_reason": None, "usage": usage}
        yield {"type": "message_start", "message": begun}
        for index, block in enumerate(reply["content"]):
            blank, deltas = _in_pieces(block)
            yield {"type": "content_block_start", "index": index, "content_block": block | blank}
            yield {"type": "ping"}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        delta = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": delta, "usage": reply["usage"]}
        yield {"type": "message_stop"}


def _in_pieces(block):
    kind = block["type"]
    if kind == "tool_use":
        texts = ["", *pieces(json.dumps(block["input"], ensure_ascii=False))]
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": each} for each in texts]
    deltas = [{"type": f"{kind}_delta", kind: each} for each in pieces(block[kind])]
    if kind == "text":
        return {"text": ""}, deltas
    signed = {"type": "signature_delta", "signature": block["signature"]}
    return {"thinking": "", "signature": ""}, [*deltas, signed]


def _blocks(message):
    content = message["content"] or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _merged(messages):
    """It joins neighbours of one role."""
    merged = []
    for message in messages:
        if not merged or merged[-1]["role"] != message["role"]:
            merged.append({"role": message["role"], "content": []})
        merged[-1]["content"] += _blocks(message)
    return merged


def _turn_begun_at(body):
    """The first assistant message of a tool loop that is still going on."""
    begun = None
    for n, message in enumerate(body["messages"]):
        if message["role"] == "assistant":
            begun = n if begun is None else begun
        elif not any(block["type"] == "tool_result" for block in _blocks(message)):
            begun = None
    return begun


def _thinking(body):
    return body.get("thinking", {}).get("type")


def _effort(body):
    return body.get("output_config", {}).get("effort")


def _forces_a_tool(body):
    return body.get("tool_choice", {}).get("type") in ("any", "tool")
