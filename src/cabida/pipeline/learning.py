"""Compare each count with what the upstream reported, and keep what that teaches."""

from __future__ import annotations

import asyncio
import logging
import time
from contextlib import suppress

from cabida.core.drift import SAMPLES, Sample, falls_short
from cabida.core.errors import ConfigError
from cabida.core.failure import Failure
from cabida.pipeline.deployment import Deployment, Lesson
from cabida.pipeline.planning import Candidate
from cabida.store.ledger import Ledger

STATED_LIMIT_SECONDS = 7 * 24 * 3600
INFERRED_LIMIT_SECONDS = 600
RECALL_SECONDS = 2

logger = logging.getLogger("cabida.learning")


def truncation(candidate: Candidate, reported: int) -> Failure | None:
    """A shortfall is silent truncation only where we are sure of our count, or of the engine."""
    basis, verdict = candidate.basis, candidate.verdict
    if basis is None or verdict.input_tokens is None:
        return None
    # An image's allowance is a guess, and so no evidence.
    counted = verdict.input_tokens - verdict.components["images"]
    sure = basis.exact or candidate.deployment.preset.truncates
    # An estimate can be well above the truth, so only its lower end is evidence.
    least = counted * 7 // 10 if verdict.method == "estimate" else counted
    if not (sure and falls_short(least, reported)):
        return None
    message = f"the upstream silently truncated the prompt: it read {reported} of {counted} tokens"
    return Failure(kind="overflow", code="truncated", message=message)


def is_fair_sample(candidate: Candidate) -> bool:
    """Media, server-side tools and held history cost what no count of ours could know."""
    conversation, basis = candidate.request.conversation, candidate.basis
    hidden = conversation.pins or conversation.held_history
    return basis is not None and not hidden and not basis.components["images"]


def calibrate(candidate: Candidate, reported: int) -> None:
    if basis := candidate.basis:
        _add(candidate.deployment, basis.method, Sample(basis.total, basis.upper_bound, reported))


def _add(deployment: Deployment, method: str | None, sample: Sample) -> None:
    (deployment.engine_drift if method == "engine" else deployment.local_drift).add(sample)


def correct(ledger: Ledger, candidate: Candidate, failure: Failure) -> None:
    """Let a refusal correct our figures for that deployment."""
    deployment, verdict = candidate.deployment, candidate.verdict
    if failure.kind in ("overflow", "unreachable"):
        deployment.doubt()
    if failure.kind not in ("overflow", "too_large_for_rate") or failure.code == "truncated":
        return
    envelope, now = deployment.envelope, time.time()
    if failure.kind == "too_large_for_rate":
        kind, known = "rate", envelope.tokens_per_minute
    elif failure.limit_is_input:
        kind, known = "input", envelope.input_limit(-envelope.margin)[0]
    else:
        kind, known = "window", envelope.window
    if failure.limit and failure.limit < (known or failure.limit + 1):
        deployment.teach(kind, Lesson(failure.limit, now + STATED_LIMIT_SECONDS))
        arguments = (ledger, deployment.setup, kind, failure.limit, int(now * 1000))
        asyncio.get_running_loop().run_in_executor(None, _store, *arguments)
    if failure.kind != "overflow" or not is_fair_sample(candidate):
        return
    if failure.input_tokens:
        calibrate(candidate, failure.input_tokens)
    elif not failure.limit and verdict.upper_bound:
        # All we know is that this much was too much. An error may mislead, so it is soon forgotten.
        asked = verdict.upper_bound + (verdict.output_cap or verdict.reserved_output)
        ceiling = asked + verdict.margin - 1
        if ceiling < (envelope.window or asked + verdict.margin):
            deployment.teach("window", Lesson(ceiling, now + INFERRED_LIMIT_SECONDS))


def _store(ledger: Ledger, setup: str, kind: str, tokens: int, at_ms: int) -> None:
    with suppress(ConfigError):
        ledger.teach(setup, kind, tokens, at_ms)


async def recall(ledger: Ledger, deployment: Deployment) -> None:
    """Take up what earlier runs learned. Serving never waits long on the ledger, or fails by it."""
    try:
        async with asyncio.timeout(RECALL_SECONDS):
            lessons = await asyncio.to_thread(ledger.lessons, deployment.setup)
            records = await asyncio.to_thread(
                ledger.samples, deployment.name, deployment.setup, SAMPLES
            )
    except (ConfigError, TimeoutError) as error:
        logger.warning("Nothing is recalled about %s. %s", deployment.name, error)
        return
    for kind, (tokens, at_ms) in lessons.items():
        # An engine that states its window is a better witness than its past errors.
        if not (kind == "window" and deployment.engine_facts.served_window):
            deployment.teach(kind, Lesson(tokens, at_ms / 1000 + STATED_LIMIT_SECONDS))
    for each in reversed(records):
        if each.local_tokens and each.local_bound and each.reported_input:
            sample = Sample(each.local_tokens, each.local_bound, each.reported_input)
            _add(deployment, each.method, sample)
