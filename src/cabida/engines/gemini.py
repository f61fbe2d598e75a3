from collections.abc import Mapping
from urllib.parse import quote

from cabida.core.change import Change
from cabida.core.conversation import Conversation, Json, Part, Text, ToolCall, ToolResult
from cabida.engines.generic import USUAL_TRANSFORMS, CountRequest, Engine, field
from cabida.engines.quirks import tools
from cabida.engines.quirks.calls import rewrite_call_ids
from cabida.engines.quirks.history import move_media_from_results
from cabida.engines.quirks.reasoning import keep_reasoning
from cabida.engines.quirks.roles import drop_echoed_fields
from cabida.engines.quirks.settings import leave_out
from cabida.engines.quirks.transforms import Target
from cabida.wire.body_edits import Edit, map_entries
from cabida.wire.encoders import call_arguments
from cabida.wire.signatures import RESOLD, UNSIGNED, signature_of, with_signature


def sign_calls(body: Json, target: Target) -> Edit | None:
    """It checks only the current turn's, but every step gets one, so that none changes later."""

    def message(entry: Json) -> Json:
        if not (calls := entry.get("tool_calls")):
            return entry
        given = signature_of(calls[0])
        signature = given or target.signatures.get(calls[0].get("id"), UNSIGNED)
        signature = UNSIGNED if signature.startswith(RESOLD) else signature
        if signature == given:
            return entry
        return entry | {"tool_calls": [with_signature(calls[0], signature), *calls[1:]]}

    signing = target.profile.signs_calls
    return (
        map_entries(body, message, Change("reasoning", "gave unsigned calls a signature"))
        if signing
        else None
    )


class Gemini(Engine):
    name = "gemini"
    telemetry_name = "gcp.gemini"
    base_url: str | None = "https://generativelanguage.googleapis.com/v1beta/openai"
    key_env: str | None = "GEMINI_API_KEY"
    address_variables: Mapping[str, str] = {"GOOGLE_GEMINI_BASE_URL": "/v1beta/openai"}
    output_shares_window = False
    tool_rules: tools.ToolRules | None = tools.GEMINI
    chat_transforms = (
        *(sign_calls, rewrite_call_ids(".+"), keep_reasoning("extra_content"), *USUAL_TRANSFORMS),
        # It refuses any field that it does not know, and a null in place of an object.
        drop_echoed_fields,
        move_media_from_results,
        leave_out("store", "metadata", "prompt_cache_key", "safety_identifier", "verbosity"),
        leave_out("frequency_penalty", "top_k", "reasoning"),
    )
    tells_facts = False
    price_lists: tuple[str, ...] = ("google",)
    # Google's price list also holds the other makers' models that Vertex resells.
    bare_names: str | None = r"gem[^/]*"

    async def count_total(self, counting: CountRequest) -> int | None:
        endpoint, model = counting.endpoint, counting.model
        if not (question := _build_count_request(counting.request.conversation, model)):
            return None
        headers = {"x-goog-api-key": await endpoint.key() or "", "authorization": ""}
        reply = await endpoint.ask(
            f"../models/{quote(model)}:countTokens", question, headers=headers
        )
        return int(field(reply, int, "totalTokens"))


def _build_count_request(conversation: Conversation, model: str) -> Json | None:
    """Its counting route takes only its native form, which we write for text and tools."""
    names: dict[str, str] = {}

    def native(part: Part) -> Json | None:
        if isinstance(part, Text):
            return {"text": part.text}
        if isinstance(part, ToolCall):
            names[part.id] = part.name
            return {"functionCall": {"name": part.name, "args": call_arguments(part)}}
        if isinstance(part, ToolResult) and all(isinstance(inner, Text) for inner in part.parts):
            text = "".join(inner.text for inner in part.parts if isinstance(inner, Text))
            name = names.get(part.call_id, part.call_id)
            return {"functionResponse": {"name": name, "response": {"result": text}}}
        return None

    system, contents = [], []
    for message in conversation.messages:
        parts = [native(part) for part in message.parts]
        if None in parts:
            return None
        if message.role in ("system", "developer"):
            system += parts
        else:
            role = "model" if message.role == "assistant" else "user"
            contents.append({"role": role, "parts": parts})
    question: Json = {"model": f"models/{model}", "contents": contents}
    if system:
        question["systemInstruction"] = {"parts": system}
    if conversation.tools:
        declarations = [
            {"name": t.name, "description": t.description, "parametersJsonSchema": t.parameters}
            for t in conversation.tools
        ]
        question["tools"] = [{"functionDeclarations": declarations}]
    return {"generateContentRequest": question}


ENGINE = Gemini()
