from collections.abc import Sequence

from msgspec.structs import replace

from cabida.core.conversation import Api, Json, OutputFormat, Request
from cabida.engines.generic import PLAIN_NAMES, Counting, Engine
from cabida.engines.quirks import settings
from cabida.engines.quirks.calls import call_ids
from cabida.engines.quirks.profile import Profile
from cabida.engines.quirks.reasoning import chat_reasoning, unissued_items
from cabida.engines.quirks.schemas import is_strict_for_openai, without_bounds
from cabida.engines.quirks.transforms import Edit, Edited, Target
from cabida.wire.encoders import openai_effort

LEAST_OUTPUT = 16

# The counting route refuses fields that do not shape the prompt.
_COUNTED = (
    *("input", "instructions", "tools", "tool_choice", "parallel_tool_calls"),
    *("text", "reasoning", "previous_response_id", "conversation"),
)


def strict_tools(body: Json, target: Target) -> Edited:
    """Claude's strict tools may have optional fields, and these may not."""

    def tool(definition: Json) -> Json:
        if "function" in definition:
            return definition | {"function": tool(definition["function"])}
        if not definition.get("strict") or is_strict_for_openai(definition.get("parameters") or {}):
            return definition
        return definition | {"strict": False}

    tools = [tool(each) for each in body.get("tools") or ()]
    return (
        (body | {"tools": tools}, "made tools not strict")
        if tools and tools != body["tools"]
        else None
    )


def least_output(body: Json, target: Target) -> Edited:
    if 0 < (body.get("max_output_tokens") or 0) < LEAST_OUTPUT:
        return body | {
            "max_output_tokens": LEAST_OUTPUT
        }, f"raised the output cap to {LEAST_OUTPUT}"
    return None


_SETTINGS = (settings.effort, settings.sampling, strict_tools)
_RESPONSES_EDITS = (call_ids(".{1,64}"), unissued_items, least_output, *_SETTINGS)


class OpenAI(Engine):
    name = "openai"
    base_url: str | None = "https://api.openai.com/v1"
    key_env: str | None = "OPENAI_API_KEY"
    speaks: tuple[Api, ...] = ("chat", "responses")
    cap_field = "max_completion_tokens"
    takes_late_system = True
    least_output = LEAST_OUTPUT
    chat_edits = (call_ids(".{1,40}"), chat_reasoning(), settings.stop_sequences, *_SETTINGS)
    tells_facts = False
    price_lists: tuple[str, ...] = ("openai",)
    bare_names: str | None = PLAIN_NAMES

    def maker_of(self, model: str, api: Api) -> str:
        return super().maker_of(model, api) if api == "messages" else ENGINE.name

    def api_needed(self, request: Request, profile: Profile) -> Api | None:
        """The effort is never lowered to stay in Chat."""
        said = request.conversation
        effort = openai_effort(said)
        refused_with_tools = {
            "always": False,
            "unless_effort": effort not in (None, "none"),
            "unless_reasoning": effort != "none",
        }.get(profile.chat, True)
        # Chat takes the effort `max` for no model.
        at_most = said.reasoning_effort == "max" and "max" in (profile.efforts or ())
        beyond_chat = profile.chat == "never" or at_most
        return "responses" if beyond_chat or (said.tools and refused_with_tools) else None

    def structure_taken(
        self, structure: OutputFormat, request: Request, target: Target
    ) -> OutputFormat | None:
        if target.profile.schema_bounds:
            return structure
        return replace(structure, schema=without_bounds(structure.schema))

    def edits(self, target: Target) -> Sequence[Edit]:
        return _RESPONSES_EDITS if target.api == "responses" else super().edits(target)

    async def count_total(self, counting: Counting) -> int | None:
        if counting.request.api != "responses":
            return await super().count_total(counting)
        return await counting.total("/responses/input_tokens", _COUNTED, "input_tokens")


ENGINE = OpenAI()
