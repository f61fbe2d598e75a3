"""Whether `fit` is on for a request's route, whether it would help, and how to turn it on."""

import json
import re

from cabida.config.schema import Config, RemedySettings
from cabida.insights.wording import verdict_of
from cabida.store.records import Record

MOST_FIXED_SHARE = 0.9
"""Of the limit. Notes and the ends of the latest exchange need the rest."""


def has_fit(record: Record, config: Config | None) -> bool:
    route = config.routes.get(record.route or "") if config else None
    return bool(record.details.fit or (route and route.fit))


def excess_within_reach(record: Record) -> int:
    """A rejection's excess, where what `fit` may cut would cover it. Otherwise 0."""
    verdict = verdict_of(record) if record.status == "rejected" else None
    if not (verdict and verdict.excess and verdict.input_tokens and verdict.largest_item):
        return 0
    parts, largest = verdict.components, verdict.largest_item
    fixed = parts["system"] + parts["tools"] + parts["instruction"]
    if largest.kind == "user message" and largest.tokens > parts["instruction"] * 1.25:
        # It may be the first, which stays word for word.
        fixed += largest.tokens
    bound = fixed * (verdict.upper_bound or 0) / verdict.input_tokens
    # History that a provider holds is counted, but is in no message.
    in_messages = record.details.messages * largest.tokens > verdict.excess
    leaves_room = bound <= MOST_FIXED_SHARE * (verdict.input_limit or 0)
    return verdict.excess if in_messages and leaves_room else 0


def turning_on(record: Record, config: Config | None) -> tuple[str, str]:
    """What to do, and the lines to paste."""
    if config and (route := config.routes.get(record.route or "")):
        instead = "" if route.remedies == RemedySettings() else ", in place of its remedies"
        return f"Add this to the route {record.route}{instead}.", "fit: true"
    if config and record.deployment in config.deployments:
        # A route takes over its name, so callers need change nothing.
        name, member = _scalar(record.route or "auto"), _scalar(record.deployment)
        line = f"  {name}: {{deployments: [{member}], fit: true}}"
        if config.routes:
            return "Add this to the configuration's routes.", line
        return "Add this to the configuration.", f"routes:\n{line}"
    return "Give the model a deployment and a route, with this line in the route.", "fit: true"


def _scalar(name: str) -> str:
    plain = re.fullmatch(r"(?!(?:true|false|null)$)[a-z][\w.-]*", name, re.IGNORECASE)
    return name if plain else json.dumps(name)
