"""Ask a model to correct its answer, and read what it then writes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cabida.core.change import Change
from cabida.core.reply import Reply
from cabida.pipeline.job import Attempt, Job, Round
from cabida.wire.history_edits import append_exchange

if TYPE_CHECKING:
    from cabida.contracts import Outcome

_NO_WORDS = "I will use the tools."
"""Stands for a turn of calls alone, since many templates want the roles to alternate."""
_ASKED_AGAIN = Change("follow_up", "added the first answer and its faults")


def ask_for_repair(job: Job, attempt: Attempt, reply: Reply, outcome: Outcome) -> Round:
    """Make the follow-up that shows the model its `reply`, and the faults found in it."""
    from cabida.contracts import calls, generation

    received, deployment = attempt.exchange.received, attempt.candidate.deployment
    if outcome.of_calls:
        answer = reply.text.strip() or _NO_WORDS
        prompt = calls.repair_prompt(reply.calls, outcome)
    else:
        answer = reply.text
        prompt = generation.repair_prompt(outcome)
    request = append_exchange(job.request, answer, prompt, _ASKED_AGAIN)
    # A stream that one model has begun is never finished by another.
    deployments = job.route.deployments if received.begun_at is None else (deployment,)
    return Round(request, deployments, deployment.name, "repair")


def read_repair(job: Job, attempt: Attempt, reply: Reply) -> Reply:
    """Turn a reply that was written under our grammar into text and calls, and leave any other."""
    return reply
