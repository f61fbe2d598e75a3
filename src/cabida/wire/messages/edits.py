"""Changes to an Anthropic Messages request."""

from __future__ import annotations

from cabida.core.conversation import Json, OutputFormat
from cabida.wire.body_edits import addressed, extended
from cabida.wire.fields import section

_LEAST_BUDGET = 1024


def retarget(
    body: Json, *, model: str, output_cap: int | None, cap_field: str, stream: bool
) -> Json:
    outgoing = addressed(body, model, stream)
    if output_cap is None or output_cap == body.get("max_tokens"):
        return outgoing
    outgoing["max_tokens"] = output_cap
    thinking = section(body, "thinking")
    if (thinking.get("budget_tokens") or 0) >= output_cap:
        # The budget must be below the cap, and should leave room for the answer.
        budget = max(_LEAST_BUDGET, output_cap * 3 // 4)
        fits = budget < output_cap
        outgoing["thinking"] = (
            {**thinking, "budget_tokens": budget} if fits else {"type": "disabled"}
        )
    return outgoing


def instruct(body: Json, text: str, output_format: OutputFormat | None) -> Json:
    """Messages has no JSON mode without a schema; there the instruction stands alone."""
    outgoing = {**body, "system": extended(body.get("system"), text)} if text else dict(body)
    if output_format is not None and output_format.schema is not None:
        wanted = {"type": "json_schema", "schema": output_format.schema}
        outgoing["output_config"] = {**section(body, "output_config"), "format": wanted}
        outgoing.pop("output_format", None)
    return outgoing
