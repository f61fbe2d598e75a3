"""What every reply says about itself.

- `x-cabida-request-id`: the id to give to `cabida why`.
- `x-cabida-deployment`: the deployment that answered, or that came nearest to fitting.
- `x-cabida-input-tokens`, `x-cabida-input-limit`: the count and its limit.
- `x-cabida-output-cap`: the cap that was sent, where it is not the request's own.
- `x-cabida-changes`: every change to the request or reply, up to 20 of 300 characters.
- `x-cabida-warning`: says that over 80% of the limit is used, that tools were dropped, that figures
  are stale, or what a contract warns of.
- `x-cabida-contract-status`, `x-cabida-attempts`: the outcome of a check, and the number of
  generations that it took.

Each has at most 2,000 characters, and those outside ASCII are percent-encoded. A stream's headers
go out with its first words, so they cannot tell of later steps.
"""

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
