"""Read a hosted model's maker and generation from its name."""

import re

# A name may follow a reseller's prefix: `openai/gpt-4o`, `openai.gpt-5.5`, `ft:gpt-4o:acme`.
_GPT = re.compile(r"(?:^|[/:.]|openai-|azure-)(?:chat)?gpt-(\d)(?:[.-](\d)(?!\w)|(5)|(o))?(?!\w)")
_O_SERIES = re.compile(r"(?:^|[/:.]|openai-)o([134])(?![^-:])")
_UNNUMBERED = re.compile(r"(?:^|/)(?:codex-mini|gpt-chat-latest|gpt-audio|computer-use-preview)")
_CLAUDE = re.compile(r"(?:^|[/:.])claude(?:-[a-z]+)?(?:-(\d)(?:[.-](\d)(?!\d))?)?")
_GEMINI = re.compile(r"(?:^|[/:.])gemini(?:-(\d)(?:\.(\d))?)?")
_OPENAI_EMBEDDINGS = re.compile(r"text-embedding-(3|ada)")
NEWEST = 99.0

_STEM = re.compile(r"(?:gpt|claude|gemini|\bo(?=\d))(.*?)(?:-v\d(?::\d)?|\[1m\])?$")
_DATE = re.compile(r"(20\d\d)-(\d\d)-(\d\d)")
_FAMILIAR = re.compile(
    r"\d[o]?|35|latest|preview|exp|free|nitro|floor|thinking|16k|32k"
    r"|turbo|mini|nano|pro|chat|codex|sol|luna|terra|opus|sonnet|haiku|fable|flash|lite|00\d"
    # The snapshots that are known to frame a request as their families do.
    r"|0125|0613|1106|2024(0409|0513|0718|0806|0912|1120|1217)"
    r"|2025(0131|0227|0414|0416|0807|1113|1211)|2026(0305|0317|0423)"
    r"|2024(0229|0307|0620|1022)|2025(0219|0514|0805|0929|1001|1101)|0\d|[12]\d|2025"
)


def openai_version(name: str) -> float | None:
    """Return a number that orders OpenAI's generations. GPT-4o is 4.05, and the o-series 4.9."""
    if match := _GPT.search(name):
        major, minor, azure_minor, omni = match.groups()
        version = 4.05 if omni else float(f"{major}.{minor or azure_minor or 0}")
        return version if version >= 3.5 else None
    if _O_SERIES.search(name):
        return 4.9
    return 5.0 if _UNNUMBERED.search(name) else None


def claude_version(name: str) -> float | None:
    return _parse_version(_CLAUDE.search(name))


def gemini_version(name: str) -> float | None:
    return _parse_version(_GEMINI.search(name))


def _parse_version(match: re.Match[str] | None) -> float | None:
    return match and (float(f"{match[1]}.{match[2] or 0}") if match[1] else NEWEST)


def is_familiar(name: str) -> bool:
    """Say whether every word and date after the family's name is a known one."""
    stem = _STEM.search(name.split(":")[1] if name.startswith("ft:") else name)
    words = re.split(r"[-.:@]", _DATE.sub(r"\1\2\3", stem[1])) if stem else ["?"]
    return all(_FAMILIAR.fullmatch(word) for word in words if word)


def encoding_name(model: str) -> str | None:
    """The tiktoken vocabulary of one of OpenAI's hosted models, or None for any other."""
    version = openai_version(model.lower())
    if version is None:
        return "cl100k_base" if _OPENAI_EMBEDDINGS.search(model.lower()) else None
    return "o200k_base" if version > 4 else "cl100k_base"
