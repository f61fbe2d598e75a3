"""Write every decision to standard logging, with the whole record under `extra["cabida"]`."""

from __future__ import annotations

import logging

from cabida.core.money import usd
from cabida.store.records import Record

logger = logging.getLogger("cabida.decisions")


def log_decision(record: Record) -> None:
    if logger.isEnabledFor(logging.INFO):
        logger.info("%s", _summary(record), extra={"cabida": record.to_json()})


def log_summary(record: Record) -> None:
    """For a log that prints only the line, and so need not pay for the record."""
    # Made by hand, because `info` would walk the stack for a file name that is never shown.
    logger.handle(logger.makeRecord(logger.name, logging.INFO, "", 0, _summary(record), (), None))


def _summary(record: Record) -> str:
    cause = f" ({record.cause})" if record.cause else ""
    facts = [f"{record.id} {record.status}{cause}"]
    for verdict in record.details.candidates:
        if verdict.deployment != record.deployment:
            facts.append(f"not {verdict.deployment}: {verdict.reason or 'it failed'}")
            continue
        window, marketed = verdict.window, verdict.marketed_context_window
        share = f", {window / marketed:.0%} usable" if window and marketed else ""
        facts.insert(
            1,
            f"{verdict.input_tokens} of {verdict.input_limit} tokens on {verdict.deployment} "
            f"(real window {verdict.real_context_window or 'unmeasured'}, "
            f"marketed {marketed or 'unknown'}{share})",
        )
    if record.served_model:
        facts.append(f"answered by {record.served_model!r}")
    if record.cost_nanos:
        facts.append(f"${usd(record.cost_nanos):.6f}")
    line = "; ".join([*facts, *record.details.changes, f"{record.duration_ms} ms"])
    return line if line.isprintable() else repr(line)[1:-1]
