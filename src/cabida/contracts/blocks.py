"""Literal blocks: the model writes a marker, and code puts in the text byte for byte."""

import re
from collections import Counter
from collections.abc import Sequence

from cabida.contracts.outcome import Finding, quote
from cabida.contracts.terms import LiteralBlock

_MARKER = r"\[\[[\w -]{1,60}\]\]"


def substitute(text: str, path: str, blocks: Sequence[LiteralBlock]) -> tuple[str, list[Finding]]:
    """Replace each block's marker with its text, and report markers that are missing or stray.

    A block's own text counts as its marker, so that a finished output can be checked again.
    """
    here = [block for block in blocks if block.field == path]
    if not here and "[[" not in text:
        return text, []
    spellings = {block.text: block for block in here} | {block.marker: block for block in here}
    seen: Counter[str] = Counter()

    def replace_match(match: re.Match[str]) -> str:
        block = spellings.get(match[0])
        seen[block.marker if block else match[0]] += 1
        return block.text if block else match[0]

    # One pass, so that nothing inside a block is ever taken for a marker.
    longest_first = sorted(spellings, key=len, reverse=True)
    filled = re.sub("|".join([*map(re.escape, longest_first), _MARKER]), replace_match, text)

    findings = []
    for block in here:
        if (times := seen.pop(block.marker, 0)) != 1:
            findings.append(
                Finding(
                    path=path,
                    rule="repeated_marker" if times else "missing_marker",
                    limit=block.marker,
                    measure=times,
                    message=f"{block.marker} must appear exactly once, but "
                    + (f"appears {times} times." if times else "is missing."),
                )
            )
    homes = {block.marker: block.field for block in blocks}
    for marker, times in seen.items():
        problem = f"belongs in {homes[marker]} only" if marker in homes else "is not a known marker"
        message = f"{quote(marker)} {problem}."
        findings.append(Finding(path=path, rule="unknown_marker", measure=times, message=message))
    findings += [
        Finding(
            path=path,
            rule="placeholder",
            severity="warning",
            limit=block.marker,
            message=f"{block.name} is still the placeholder; put your own text in your copy of "
            "the contract before you publish.",
        )
        for block in here
        if block.is_placeholder
    ]
    return filled, findings
