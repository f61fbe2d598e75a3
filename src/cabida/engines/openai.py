from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from cabida.core.change import Change
from cabida.core.conversation import Api, Json, OutputFormat, Request
from cabida.engines.generic import PLAIN_NAMES, CountRequest, Engine
from cabida.engines.quirks import settings, tools
from cabida.engines.quirks.calls import rewrite_call_ids
from cabida.engines.quirks.claude import NOT_STRICT
from cabida.engines.quirks.history import move_media_from_results
from cabida.engines.quirks.profile import Profile
from cabida.engines.quirks.reasoning import drop_unissued_items, keep_reasoning
from cabida.engines.quirks.schemas import is_strict_for_openai, without_bounds
from cabida.engines.quirks.transforms import Target, Transform
from cabida.wire.body_edits import Edit
from cabida.wire.charges import is_pro_mode
from cabida.wire.encoders import openai_effort

MIN_OUTPUT_CAP = 16

# The counting route refuses fields that do not shape the prompt.
_COUNTED = (
    *("input", "instructions", "tools", "tool_choice", "parallel_tool_calls"),
    *("text", "reasoning", "previous_response_id", "conversation"),
)


def loosen_strict_tools(body: Json, target: Target) -> Edit | None:
    """Claude's strict tools may have optional fields, and these may not."""

    def tool(definition: Json) -> Json:
        if "function" in definition:
            return definition | {"function": tool(definition["function"])}
        if not definition.get("strict") or is_strict_for_openai(definition.get("parameters") or {}):
            return definition
        return definition | {"strict": False}

    tools = [tool(definition) for definition in body.get("tools") or ()]
    return Edit(body | {"tools": tools}, NOT_STRICT) if tools and tools != body["tools"] else None


def raise_output_cap(body: Json, target: Target) -> Edit | None:
    if not 0 < (body.get("max_output_tokens") or 0) < MIN_OUTPUT_CAP:
        return None
    change = Change("output_cap", f"raised the output cap to {MIN_OUTPUT_CAP}")
    return Edit(body | {"max_output_tokens": MIN_OUTPUT_CAP}, change)


_SETTINGS = (settings.effort, settings.sampling, loosen_strict_tools)
_RESPONSES_TRANSFORMS = (
    rewrite_call_ids(".{1,64}"),
    drop_unissued_items,
    raise_output_cap,
    *_SETTINGS,
)


class OpenAI(Engine):
    name = "openai"
    base_url: str | None = "https://api.openai.com/v1"
    key_env: str | None = "OPENAI_API_KEY"
    speaks: tuple[Api, ...] = ("chat", "responses")
    cap_field = "max_completion_tokens"
    shows_schema = True
    takes_late_system = True
    tool_rules: tools.ToolRules | None = tools.GPT
    min_output_caps: Mapping[Api, int] = {"responses": MIN_OUTPUT_CAP}
    chat_transforms = (
        rewrite_call_ids(".{1,40}"),
        keep_reasoning(),
        move_media_from_results,
        settings.refuse_stop_sequences,
        *_SETTINGS,
    )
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
        beyond_chat = profile.chat == "never" or at_most or is_pro_mode(request.body)
        return "responses" if beyond_chat or (said.tools and refused_with_tools) else None

    def adapt_structure(
        self, structure: OutputFormat, request: Request, target: Target
    ) -> OutputFormat | None:
        if target.profile.schema_bounds:
            return structure
        return replace(structure, schema=without_bounds(structure.schema))

    def transforms(self, target: Target) -> Sequence[Transform]:
        return _RESPONSES_TRANSFORMS if target.api == "responses" else super().transforms(target)

    async def count_total(self, counting: CountRequest) -> int | None:
        if counting.request.api != "responses":
            return await super().count_total(counting)
        return await counting.total("/responses/input_tokens", _COUNTED, "input_tokens")


ENGINE = OpenAI()
