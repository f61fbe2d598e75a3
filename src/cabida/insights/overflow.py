"""The settings that would end an overflow, as lines to paste."""

import glob
import json
import re
from collections.abc import Sequence

from cabida.config.schema import Config
from cabida.core.count import COMPONENTS
from cabida.engines.generic import Facts
from cabida.fleet.snapshot import build_snapshot
from cabida.insights.phrases import get_verdict
from cabida.store.ledger import Ledger
from cabida.store.records import Record
from cabida.store.tables import requests

MAX_FIXED_SHARE = 0.9
"""Of the limit. Notes and the ends of the latest exchange need the rest."""


def is_overflow(record: Record) -> bool:
    verdict = get_verdict(record)
    lacks = verdict is not None and verdict.cause == record.cause
    return record.status == "rejected" and record.cause in COMPONENTS and not lacks


def input_limits(ledger: Ledger, config: Config) -> dict[str, int]:
    """Find each deployment's input limit, from its settings and its latest request's window."""
    limits = {}
    for name, settings in config.deployments.items():
        latest = next(iter(ledger.newest(requests.c.deployment == name, limit=1)), None)
        verdict = get_verdict(latest) if latest else None
        facts = Facts(served_window=verdict.window if verdict else None)
        limit = build_snapshot(name, settings, config, facts, {}).envelope.usable_input()
        if limit and not (latest and latest.api == "embeddings"):
            limits[name] = limit
    return limits


def has_fit(record: Record, config: Config | None) -> bool:
    route = config.routes.get(record.route or "") if config else None
    return bool(record.details.may_fit or (route and route.fit))


def excess_within_reach(record: Record) -> int:
    """A rejection's excess, where what `fit` may cut would cover it. Otherwise 0."""
    verdict = get_verdict(record) if record.status == "rejected" else None
    if not (verdict and verdict.excess and verdict.input_tokens and verdict.largest_item):
        return 0
    parts = verdict.components
    largest = verdict.largest_item
    fixed = parts["system"] + parts["tools"] + parts["instruction"]
    if largest.kind == "user message" and largest.tokens > parts["instruction"] * 1.25:
        # It may be the first, which stays word for word.
        fixed += largest.tokens
    bound = fixed * (verdict.upper_bound or 0) / verdict.input_tokens
    # History that a provider holds is counted, but is in no message.
    in_messages = record.details.messages * largest.tokens > verdict.excess
    leaves_room = bound <= MAX_FIXED_SHARE * (verdict.input_limit or 0)
    return verdict.excess if in_messages and leaves_room else 0


def suggest_fit(record: Record, config: Config | None) -> tuple[str, str]:
    """Return the instruction for turning `fit` on, and the lines to paste."""
    return _place_in_route(record, config, "fit: true", None)


def suggest_denied_tools(
    record: Record, config: Config | None, tools: Sequence[str]
) -> tuple[str, str]:
    route = config.routes.get(record.route or "") if config else None
    present = route.tools if route else None
    denied = _write_list([*(present.deny if present else ()), *map(glob.escape, tools)])
    allowed = (
        f"allow: {_write_list(present.allow)}, " if present and present.allow is not None else ""
    )
    line = f"tools: {{{allowed}deny: {denied}}}"
    return _place_in_route(record, config, line, "tools" if present else None)


def suggest_deployment(record: Record, config: Config, deployment: str) -> tuple[str, str]:
    if route := config.routes.get(record.route or ""):
        line = f"deployments: {_write_list([*route.deployments, deployment])}"
        return _place_in_route(record, config, line, "deployments")
    return _place_in_route(record, config, "strategy: priority", None, deployment)


def _place_in_route(
    record: Record, config: Config | None, line: str, instead: str | None, *further: str
) -> tuple[str, str]:
    if config and record.route in config.routes:
        replacing = f", in place of its {instead}" if instead else ""
        return f"Add this to the route {record.route}{replacing}.", line
    if config and record.deployment in config.deployments:
        # A route takes over its name, so callers need change nothing.
        tried = [verdict.deployment for verdict in record.details.candidates] or [record.deployment]
        members = _write_list([*(name for name in config.deployments if name in tried), *further])
        line = f"  {_write_scalar(record.route or 'auto')}: {{deployments: {members}, {line}}}"
        if config.routes:
            return "Add this to the configuration's routes.", line
        return "Add this to the configuration.", f"routes:\n{line}"
    return "Give the model a deployment and a route, with this line in the route.", line


def _write_list(names: Sequence[str]) -> str:
    return f"[{', '.join(map(_write_scalar, names))}]"


def _write_scalar(name: str) -> str:
    plain = re.fullmatch(r"(?!(?:true|false|null)$)[a-z][\w.-]*", name, re.IGNORECASE)
    return name if plain else json.dumps(name)
