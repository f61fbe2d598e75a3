"""What each family of models adds around the text, and which family a name belongs to.

The figures come from the providers' guides, and otherwise from recorded usage, which
`tools/refit.py` compares them with. A version newer than any here takes the rules of the newest.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from cabida.core.conversation import Api, OutputFormat, Tool
from cabida.counting.hosted import notation, weights
from cabida.counting.hosted.notation import Written
from cabida.counting.hosted.text import Estimator, Size
from cabida.counting.images import Crops, Flat, ImageRule, Patches, Tiles

FamilyName: TypeAlias = Literal["claude", "large-vocabulary"]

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
    system_preamble: bool = False
    """Tools and schemas go in the system message, which is opened for them if there is none."""
    system_is_a_turn: bool = True
    items_are_messages: bool = False
    """Each item of a Responses request is framed alone, even within one turn."""
    results_repeat_name: bool = True
    earlier_reasoning: Literal["kept", "dropped", "unknown"] = "unknown"
    write_tool: Callable[[Tool], Written] = notation.tool_as_json
    write_schema: Callable[[OutputFormat], Written] = notation.schema_as_json


# A name may follow a reseller's prefix: `openai/gpt-4o`, `openai.gpt-5.5`, `ft:gpt-4o:acme`.
_GPT = re.compile(r"(?:^|[/:.]|openai-|azure-)(?:chat)?gpt-(\d)(?:[.-](\d)(?!\w)|(5)|(o))?(?!\w)")
_O_SERIES = re.compile(r"(?:^|[/:.]|openai-)o([134])(?![^-:])")
_UNNUMBERED = re.compile(r"(?:^|/)(?:codex-mini|gpt-chat-latest|gpt-audio|computer-use-preview)")
_CLAUDE = re.compile(r"(?:^|[/:.])claude(?:-[a-z]+)?(?:-(\d)(?:[.-](\d)(?!\d))?)?")
_GEMINI = re.compile(r"(?:^|[/:.])gemini(?:-(\d)(?:\.(\d))?)?")
_OPENAI_EMBEDDINGS = re.compile(r"text-embedding-(3|ada)")
_NEWEST = 99.0


def _openai_version(name: str) -> float | None:
    """A number that orders OpenAI's models by their habits. GPT-4o is 4.05, the o-series 4.9."""
    if match := _GPT.search(name):
        major, minor, azure_minor, omni = match.groups()
        version = 4.05 if omni else float(f"{major}.{minor or azure_minor or 0}")
        return version if version >= 3.5 else None
    if _O_SERIES.search(name):
        return 4.9
    return 5.0 if _UNNUMBERED.search(name) else None


def _version(match: re.Match[str]) -> float:
    return float(f"{match[1]}.{match[2] or 0}") if match[1] else _NEWEST


def encoding_name(model: str) -> str | None:
    """The tiktoken vocabulary of one of OpenAI's hosted models, or None for any other."""
    version = _openai_version(model.lower())
    if version is None:
        return "cl100k_base" if _OPENAI_EMBEDDINGS.search(model.lower()) else None
    return "o200k_base" if version > 4 else "cl100k_base"


def family_of(
    model: str, api: Api, has_encoding: bool, assumed: FamilyName | None, tool_paragraph: bool
) -> Family:
    """The name decides. `assumed` speaks only for a name that says nothing."""
    name = model.lower()
    if version := _openai_version(name):
        return _openai(name, version, api, tool_paragraph)
    if has_encoding:
        return _openai("gpt-4o", 4.05, "chat", tool_paragraph)
    if match := _CLAUDE.search(name):
        return _claude(name, _version(match), api)
    if match := _GEMINI.search(name):
        return _gemini(_version(match))
    if assumed == "claude":
        return _claude(name, _NEWEST, api)
    if assumed == "large-vocabulary":
        return replace(_UNKNOWN, estimator=_LARGE_VOCABULARY)
    return _UNKNOWN


def _openai(name: str, version: float, api: Api, tool_paragraph: bool) -> Family:
    images, costliest_images = _openai_images(name, version)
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
        system_preamble=api != "responses",
        items_are_messages=api == "responses",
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
    if version >= 4.9:
        # Reasoning models give each call a message with a channel, and tools one of their own.
        # On Chat Completions, tools also bring a paragraph, though not through every reseller.
        tools = (16, 32) if api == "responses" else (98 if tool_paragraph else 16, 112)
        return replace(
            family,
            request=(2, 5),
            answer=(2, 2),
            call=(8, 14),
            parallel_calls=(0, 14),
            parallel_call=(0, 4) if api == "responses" else (4, 8),
            tools=tools,
            named_choice=None,
            schema=(0, 12),
            system_preamble=False,
        )
    if api == "responses":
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


def _openai_images(name: str, version: float) -> tuple[ImageRule, ImageRule | None]:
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


def _claude_tool_prompts(name: str, version: float) -> tuple[int, int]:
    """The hidden prompt, with a free choice and with a forced one."""
    if version < 3.5 and "opus" in name:
        return 530, 281
    if version < 4.5:
        return 320, 313
    if version < 4.7:
        return 497, 589
    if version < 4.8:
        return 675, 804
    return (354, 474) if "sonnet" in name else (290, 410)


def _claude(name: str, version: float, api: Api) -> Family:
    finer = version >= 4.7  # A new vocabulary, with about 30% more tokens for the same text.
    free, forced = _claude_tool_prompts(name, version)
    published = version <= 4.8 or (version == 5 and ("opus" in name or "sonnet" in name))
    slack = 30 if published else 200
    keeps_thinking = "haiku" not in name and version >= (4.5 if "opus" in name else 4.6)
    return Family(
        estimator=Estimator(weights.CLAUDE, *((1.3, 1.55) if finer else (1, 1.15))),
        ctok="3.0" if not finer else "4.7" if version < 4.8 else "4.8",
        request=(4, 10) if not finer else (8, 14) if version < 4.8 else (3, 9),
        page=(1_575, 4_800 if finer else 1_600),
        message=(3, 4),
        call=(26, 34),
        argument=(13, 16),
        result=(12, 16),
        tools=(free, free + slack),
        forced_tools=(forced, forced + slack),
        tool=(6, 8),
        named_choice=(4, 8),
        # A reseller may turn an output schema into a forced tool.
        schema=(135, 200 if api == "messages" else forced + slack),
        thinking=(29, 36),
        # Each of these rests on one recording.
        adaptive_thinking=(17, 21) if version < 4.7 else (5, 9) if version < 4.8 else (0, 4),
        task_budget=(35, 42),
        system_is_a_turn=False,
        parallel_call=(10, 12),
        results_repeat_name=False,
        earlier_reasoning="kept" if keeps_thinking else "dropped",
        images=Patches(28, 4784, 2576) if finer else Patches(28, 1568, 1568),
    )


def _gemini(version: float) -> Family:
    return Family(
        estimator=_LARGE_VOCABULARY,
        request=(0, 8),
        message=(1, 4),
        call=(4, 16),
        result=(4, 16),
        tools=(0, 10),
        tool=(2, 10),
        schema=(0, 10),
        write_tool=notation.tool_as_declaration,
        write_schema=notation.schema_as_constraint,
        system_is_a_turn=False,
        page=(560, 580) if version >= 3 else (258, 266),
        pays_for_page_text=False,
        audio_second=(25, 32) if version >= 3 else (32, 32),
        images=Flat(1120) if version >= 3 else Crops(),
        costliest_images=None if version >= 3 else Crops(largest_crop=768),
    )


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
