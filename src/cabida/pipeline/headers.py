"""What every reply says about itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING
from urllib.parse import quote

from cabida.core.admission import NEAR_LIMIT
from cabida.core.verdict import Verdict

if TYPE_CHECKING:
    from cabida.contracts import Outcome

MAX_HEADER_LENGTH = 2000
_HEADER_SAFE = " !\"#$%&'()*+,/:;<=>?@[]^`{|}"


def build_headers(
    request_id: str,
    verdict: Verdict | None = None,
    changes: Sequence[str] = (),
    outcome: Outcome | None = None,
) -> dict[str, str]:
    headers = {"x-cabida-request-id": request_id}
    if verdict is None:
        return headers
    headers["x-cabida-deployment"] = _make_safe(verdict.deployment)
    tokens, limit, warnings = verdict.input_tokens, verdict.input_limit, verdict.warnings
    if tokens is not None:
        headers["x-cabida-input-tokens"] = str(tokens)
    if limit is not None:
        headers["x-cabida-input-limit"] = str(limit)
    if verdict.output_cap is not None:
        headers["x-cabida-output-cap"] = str(verdict.output_cap)
    if changes:
        headers["x-cabida-changes"] = _make_safe("; ".join(changes))
    if outcome:
        headers["x-cabida-contract-status"] = outcome.status
        headers["x-cabida-attempts"] = str(outcome.attempts)
        stale = ("The contract's rules are stale: re-verify them.",) if outcome.stale else ()
        warnings = (*stale, *(finding.message for finding in outcome.warnings), *warnings)
    if tokens and limit and tokens > NEAR_LIMIT * limit and verdict.admitted:
        share, largest = tokens * 100 // limit, verdict.largest_component
        warnings = (f"{share}% of the input limit is used, most of it by {largest}.", *warnings)
    if warnings:
        headers["x-cabida-warning"] = _make_safe(" ".join(warnings)[:1000])
    return headers


def _make_safe(text: str) -> str:
    """Clients and proxies refuse a reply whose headers are long, however good its body."""
    if not (text.isascii() and text.isprintable()):
        text = quote(text[:MAX_HEADER_LENGTH], _HEADER_SAFE, errors="replace")
    return text[:MAX_HEADER_LENGTH]
