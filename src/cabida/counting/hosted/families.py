"""What each family of models adds around the text, and which family a name belongs to.

The figures come from the providers' guides, and otherwise from recorded usage, which
`tools/refit.py` compares them with. A version newer than any here takes the rules of the newest,
with a wider bound.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from cabida.core.conversation import OutputFormat, Tool
from cabida.counting.hosted import gemini_notation, names, notation, weights
from cabida.counting.hosted.framing import ProtocolFraming
from cabida.counting.hosted.notation import RenderedText
from cabida.counting.hosted.text import Estimator, Size
from cabida.counting.images import Crops, Flat, ImageRule, Patches, Tiles

FamilyName: TypeAlias = Literal["claude", "large-vocabulary", "unframed-gemini"]

_NOTHING = (0, 0)
# Literary prose costs these vocabularies more than the technical text behind the weights.
_LARGE_VOCABULARY = Estimator(weights.LARGE, bound_scale=1.15)


@dataclass(frozen=True, kw_only=True)
class Family:
    """Each `Size` is the likely tokens of that framing, and the most."""

    estimator: Estimator
    ctok: str | None = None
    """ctok's name for the generation, where it can count the text."""
    request: Size
    message: Size
    call: Size
    result: Size
    tools: Size
    """The hidden prompt that any tool brings."""
    forced_tools: Size | None = None
    """That prompt, if it differs where the model must call a tool."""
    images: ImageRule
    costliest_images: ImageRule | None = None
    """For the upper bound, where the guide and the recordings disagree."""
    page: Size = (1_575, 2_400)
    """Each page of a PDF, as a picture."""
    pays_for_page_text: bool = True
    """Where not, the text is in the bound alone."""
    audio_second: tuple[float, float] = (25, 32)
    tool: Size = _NOTHING
    answer: Size = _NOTHING
    """Added to each assistant message that opens with text."""
    opening_answer: Size = _NOTHING
    """The user's turn that is put in front of a conversation that begins with an answer."""
    argument: Size = _NOTHING
    """Added for each argument of a call."""
    parallel_calls: Size = _NOTHING
    """Added once to a turn of several calls."""
    parallel_call: Size = _NOTHING
    """Added to each of those calls."""
    named_choice: Size | None = None
    """Added, with the name, where the prompt says which tool to call."""
    schema: Size = _NOTHING
    thinking: Size = _NOTHING
    adaptive_thinking: Size = _NOTHING
    task_budget: Size = _NOTHING
    always_thinks: bool = False
    headroom: float = 0
    """The share that the bound adds, where the vocabulary is only assumed."""
    system_preamble: bool = False
    """Tools and schemas go in the system message, which is opened for them if there is none."""
    system_is_a_turn: bool = True
    items_are_messages: bool = False
    """Each item of the request is framed alone, even within one turn."""
    results_repeat_name: bool = True
    earlier_reasoning: Literal["kept", "dropped", "unknown"] = "unknown"
    write_tool: Callable[[Tool], RenderedText] = notation.tool_as_json
    write_schema: Callable[[OutputFormat], RenderedText] = notation.schema_as_json
    write_payload: Callable[[str], RenderedText] | None = None
    """For arguments and results, where they are not shown as they were sent."""


def choose_family(
    model: str,
    framing: ProtocolFraming,
    vocabulary: tuple[str, bool] | None,
    assumed: FamilyName | None,
    tool_paragraph: bool,
) -> Family:
    """Choose the family by the model's name, or by `assumed` where the name says nothing."""
    name = model.lower()
    if version := names.openai_version(name):
        family = _build_openai(name, version, framing, tool_paragraph)
        tried = 5.6
        newest = 6.2
    elif version := names.gemini_version(name):
        family = _build_gemini(version, assumed != "unframed-gemini")
        tried = 3.6
        newest = 3.5
    elif (version := names.claude_version(name)) or (assumed == "claude" and not vocabulary):
        version = version or names.NEWEST
        family = _build_claude(name, version, framing)
        tried = 5.0
        newest = 5.5
    else:
        family = _build_open_model(name, vocabulary[0]) if vocabulary else _UNKNOWN
        large = assumed == "large-vocabulary"
        return replace(family, estimator=_LARGE_VOCABULARY) if large else family
    if version > newest or (vocabulary and vocabulary[1]):
        family = replace(family, headroom=0.1)
    return family if version <= tried and names.is_familiar(name) else _widen_for_unfamiliar(family)


def choose_stand_in(model: str, framing: ProtocolFraming, tool_paragraph: bool) -> Family:
    """Choose the family for a model that is configured with one of OpenAI's vocabularies."""
    if not names.openai_version(model.lower()):
        return choose_family("gpt-4o", ProtocolFraming(), None, None, tool_paragraph)
    return choose_family(model, framing, None, None, tool_paragraph)


def _widen_for_unfamiliar(family: Family) -> Family:
    """Widen the bounds by as much as one maker's hidden prompts have been seen to differ."""

    def widen(size: Size, by: int) -> Size:
        return size[0], size[1] + by

    return replace(
        family,
        request=widen(family.request, 100),
        message=widen(family.message, 2),
        tools=widen(family.tools, 400),
        forced_tools=family.forced_tools and widen(family.forced_tools, 400),
    )


def _build_openai(
    name: str, version: float, framing: ProtocolFraming, tool_paragraph: bool
) -> Family:
    images, costliest_images = _choose_openai_images(name, version)
    family = Family(
        estimator=_LARGE_VOCABULARY if version > 4 else Estimator(weights.ANY),
        request=(3, 5),
        message=(4, 4),
        call=(3, 6),
        result=(2, 4),
        parallel_calls=(7, 14),
        parallel_call=(5, 8),
        tools=(12, 20),
        tool=(0, 2),
        named_choice=(7, 10),
        schema=(1, 8),
        system_preamble=not framing.itemised,
        items_are_messages=framing.itemised,
        images=images,
        # One recording has 210 for a page, and the guide has it cost what a picture does.
        page=(210, 1_105) if version < 5 else (765, 1_900),
        audio_second=(10, 11),
        costliest_images=costliest_images,
        write_tool=notation.tool_as_typescript,
        write_schema=notation.schema_as_response_format,
    )
    if version <= 4:
        return replace(family, named_choice=(4, 10), write_tool=notation.tool_as_bare_typescript)
    if "o1-mini" in name or "o1-preview" in name:
        return replace(family, request=(0, 40), message=(9, 12))
    if version >= 4.9:
        # Reasoning models give each call a message with a channel, and tools one of their own.
        # On Chat Completions, tools also bring a paragraph, though not through every reseller.
        tools = (16, 32) if framing.itemised else (98 if tool_paragraph else 16, 112)
        older = version == 4.9  # Few recordings are of the o-series.
        return replace(
            family,
            request=(2, 32 if older else 5),
            answer=(2, 2),
            call=(8, 14),
            parallel_calls=(0, 14),
            parallel_call=(0, 4) if framing.itemised else (4, 8),
            tools=(tools[0], tools[1] + 100 * older),
            named_choice=None,
            schema=(0, 40 if older else 12),
            system_preamble=False,
        )
    if framing.itemised:
        # Some recordings carry about 220 tokens more, for no reason that the request shows.
        return replace(
            family,
            call=(1, 6),
            parallel_calls=(0, 14),
            parallel_call=(0, 4),
            tools=(10, 260),
            named_choice=None,
        )
    return family


def _choose_openai_images(name: str, version: float) -> tuple[ImageRule, ImageRule | None]:
    small = "mini" in name or "nano" in name
    if version == 4.05 and small:
        return Tiles(2833, 5667), None
    if version < 5.2 and not small:
        base = 85 if version < 4.9 else 75 if version < 5 else 70
        return Tiles(base, 2 * base), None
    if small or version < 5.4:
        patches = Patches(32, budget=1536, longest=2048)
    else:
        budget = 10_000 if version < 5.6 else 1_000_000
        patches = Patches(
            32, budget, longest=6000 if version < 5.6 else 65_535, high_detail_budget=2500
        )
    guide = 2.46 if "nano" in name else 1.72 if version == 4.9 else 1.62 if small else 1.2
    recorded = 1.2 if version >= 5 and "nano" not in name else guide
    return replace(patches, multiplier=recorded), replace(patches, multiplier=guide)


def _get_claude_tool_prompts(name: str, version: float) -> tuple[int, int]:
    """Return the hidden tool prompt's tokens, with a free tool choice and with a forced one."""
    if version < 3.5 and "opus" in name:
        return 530, 281
    if version < 3.7 and "haiku" in name:
        return 264, 340
    if version < 3.5:
        return 159, 235
    if version < 4.5:
        return 313, 315
    if version < 4.7:
        return 497, 589
    if version < 4.8:
        return 675, 804
    return (354, 474) if "sonnet" in name else (290, 410)


def _build_claude(name: str, version: float, framing: ProtocolFraming) -> Family:
    finer = version >= 4.7  # A new vocabulary, with about 30% more tokens for the same text.
    free, forced = _get_claude_tool_prompts(name, version)
    published = version <= 4.8 or (version == 5 and ("opus" in name or "sonnet" in name))
    # The guide once gave more for the models before 4.5.
    slack = 200 if not published else 30 if version >= 4.5 else 60
    keeps_thinking = "haiku" not in name and version >= (4.5 if "opus" in name else 4.6)
    return Family(
        estimator=Estimator(weights.FINER_CLAUDE if finer else weights.CLAUDE, 1.05, per_byte=2),
        ctok="3.0" if not finer else "4.7" if version < 4.8 else "4.8",
        request=(4, 10) if not finer else (8, 14) if version < 4.8 else (3, 9),
        page=(1_575, 4_800 if finer else 1_600),
        message=(3, 4),
        opening_answer=(12, 20),
        call=(26, 34),
        argument=(14, 16),
        result=(12, 16),
        tools=(free, free + slack),
        forced_tools=(forced, forced + slack),
        tool=(5, 8),
        named_choice=(4, 8),
        # A reseller may turn an output schema into a forced tool.
        schema=(128, 200 if framing.native_schema else forced + slack),
        thinking=(29, 36),
        # Each of these rests on one recording.
        adaptive_thinking=(17, 36) if version < 4.7 else (0, 20),
        task_budget=(35, 60),
        always_thinks=name.endswith(":thinking"),
        system_is_a_turn=False,
        parallel_call=(9, 12),
        results_repeat_name=False,
        earlier_reasoning="kept" if keeps_thinking else "dropped",
        images=Patches(28, 4784, 2576) if finer else Patches(28, 1568, 1568),
    )


def _build_gemini(version: float, framed: bool) -> Family:
    family = Family(
        estimator=_LARGE_VOCABULARY,
        request=(0, 8),
        message=(0, 2),
        call=(0, 16),
        result=(0, 16),
        tools=(0, 10),
        tool=(0, 6),
        schema=(0, 10),
        write_tool=gemini_notation.tool_as_strings,
        write_schema=notation.schema_as_constraint,
        write_payload=gemini_notation.payload_as_strings,
        page=(560, 580) if version >= 3 else (258, 266),
        pays_for_page_text=False,
        audio_second=(25, 32) if version >= 3 else (32, 32),
        images=Flat(1120) if version >= 3 else Crops(),
        costliest_images=None if version >= 3 else Crops(largest_crop=768),
    )
    if not framed:
        return family
    if version < 2.5:
        return replace(family, write_tool=gemini_notation.tool_as_heading)
    in_python = version < 3
    return replace(
        family,
        message=(1, 2),
        call=(4, 48 if in_python else 16),
        argument=(0, 12 * in_python),
        result=(4, 16),
        write_tool=gemini_notation.tool_as_python if in_python else gemini_notation.tool_as_gemma,
        write_payload=gemini_notation.payload_as_gemma,
    )


def _build_open_model(name: str, vocabulary: str) -> Family:
    """Build an open model's family. Hosts' templates differ, so its bound is an unknown model's."""
    likely = dict(_OPEN_MODELS.get(vocabulary, {}))
    if "distill" in name:
        likely = dict(_OPEN_MODELS["deepseek3"])
    elif vocabulary == "deepseek3" and ("v4" in name or "flash" in name):
        likely["request"] = 80
    elif re.search(r"llama-?3-", name):  # Before 3.1 there was no default system prompt.
        likely["request"] = 5
    sizes: dict[str, Any] = {
        part: (tokens, max(getattr(_UNKNOWN, part)[1], tokens * 3 // 2))
        for part, tokens in likely.items()
    }
    if vocabulary == "o200k_base":
        sizes |= {"write_tool": notation.tool_as_typescript, "estimator": _LARGE_VOCABULARY}
    return replace(_UNKNOWN, **sizes)


_OPEN_MODELS = {
    "deepseek3": {"request": 2, "message": 1, "tools": 210},
    "llama3": {"request": 30, "message": 5},
    "llama4": {"request": 5, "message": 5, "tools": 640},
    "o200k_base": {"request": 65, "tools": 25, "tool": 0},
    "qwen3": {"request": 3, "message": 5},
    "tekken": {"request": 1, "message": 2, "tools": 5, "call": 2, "result": 2},
}
_UNKNOWN = Family(
    estimator=Estimator(weights.ANY),
    request=(8, 90),
    message=(4, 8),
    call=(12, 30),
    result=(6, 20),
    tools=(100, 650),
    tool=(8, 20),
    schema=(10, 100),
    images=Patches(28, 1568, 1568),
    costliest_images=Patches(28, 4784, 2576, multiplier=1.5),
)
