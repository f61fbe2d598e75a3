"""Literal blocks in drafts: stored as markers, and shown to the seller as their text."""

from dataclasses import replace
from difflib import SequenceMatcher
from hashlib import sha256

from cabida.contracts import Contract, Finding
from cabida.contracts.terms import LiteralBlock
from cabida.core.conversation import Json

ALTERED = ("missing_marker", "repeated_marker")
_MIN_SIMILARITY = 0.7


def insert_markers(contract: Contract, output: Json) -> Json:
    """Replace blocks with markers for storing, so that a changed block reaches every draft."""
    stored = dict(output)
    for block in contract.terms.blocks:
        if isinstance(text := stored.get(block.field), str):
            stored[block.field] = text.replace(block.text, block.marker)
    return stored


def digest_blocks(contract: Contract) -> str:
    texts = "\0".join(block.text for block in contract.terms.blocks)
    return sha256(texts.encode(errors="replace")).hexdigest()[:12]


def reword_finding(finding: Finding) -> Finding:
    if finding.rule not in (*ALTERED, "placeholder"):
        return finding
    name = finding.limit.strip("[]").replace("_", " ").lower()
    if finding.rule == "placeholder":
        advice = "Write yours on the Rules page before you publish."
        return replace(finding, message=f"The {name} is still the placeholder. {advice}")
    fault = "is here more than once" if finding.measure else "has been changed or left out here"
    return replace(finding, message=f"The {name} is fixed text, and {fault}.")


def restore_markers(contract: Contract, output: Json) -> Json:
    """Put each block's marker back once: over the lines that resemble it, or else at the end."""
    mended = dict(output)
    for block in contract.terms.blocks:
        if isinstance(text := mended.get(block.field), str):
            before, marker, after = text.partition(block.marker)
            once = before + marker + after.replace(block.marker, "")
            mended[block.field] = once if marker else _restore_marker(text, block)
    return mended


def _restore_marker(text: str, block: LiteralBlock) -> str:
    originals = [line for line in block.text.split("\n") if line.strip()]
    lines = text.split("\n")
    alike = [at for at, line in enumerate(lines) if any(_is_like(line, o) for o in originals)]
    if not alike:
        return f"{text.rstrip()}\n\n{block.marker}".lstrip()
    # Lines that the seller added among them are their own words, and stay.
    later = [line for at, line in enumerate(lines) if at > alike[0] and at not in alike]
    return "\n".join([*lines[: alike[0]], block.marker, *later]).rstrip()


def _is_like(line: str, original: str) -> bool:
    matcher = SequenceMatcher(None, line, original, autojunk=False)
    return matcher.real_quick_ratio() >= _MIN_SIMILARITY and matcher.ratio() >= _MIN_SIMILARITY
