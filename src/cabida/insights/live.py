"""What each request in flight is doing now. Nothing here holds any of its text."""

import time

from msgspec import Struct

from cabida.pipeline.job import Job, Sending
from cabida.store.records import label

MIN_TIMED_SECONDS = 0.2
_FOLLOW_UPS = {"repair": "repairing", "recall": "recalling", "summary": "summarising"}


class Activity(Struct):
    id: str
    conversation: str | None
    has_turns: bool
    """Its conversation is in the ledger already."""
    agent: str | None
    deployment: str
    """Its route, until a deployment is chosen."""
    follow_up: str | None
    seconds: float
    stage: str = "counting"
    input_tokens: int | None = None
    share_read: float | None = None
    seconds_left: float | None = None
    tokens_per_second: float | None = None
    written: int = 0
    cache_hit: float | None = None


def describe_activity(job: Job) -> Activity:
    progress, placement = job.progress, job.placement
    purpose = progress.rounds[-1].purpose if progress.rounds else "answer"
    activity = Activity(
        id=job.call.id,
        conversation=placement.conversation if placement else None,
        has_turns=bool(placement and placement.parent_id),
        agent=job.caller.agent,
        deployment=label(job.route.name),
        follow_up=None if purpose == "answer" else _FOLLOW_UPS.get(purpose, purpose),
        seconds=time.monotonic() - job.call.began,
    )
    if progress.sending:
        _add_attempt(activity, progress.sending)
    elif progress.waiting:
        activity.stage, activity.deployment = progress.waiting
    elif loading := [member for member in job.route.deployments if member.is_loading]:
        activity.stage, activity.deployment = "loading", loading[0].name
    elif progress.rounds and progress.rounds[-1].attempts:
        attempt = progress.rounds[-1].attempts[-1]
        activity.stage = "retrying" if attempt.failure else "checking"
        activity.deployment = attempt.candidate.deployment.name
    return activity


def _add_attempt(activity: Activity, sending: Sending) -> None:
    candidate, timer, now = sending.candidate, sending.timer, time.monotonic()
    activity.deployment = candidate.deployment.name
    activity.input_tokens = candidate.verdict.input_tokens
    activity.stage = "reading its prompt" if sending.streams else "reading or writing"
    if (report := timer.reading) and report.total:
        activity.input_tokens = report.total
        activity.cache_hit = min(1, report.cached / report.total)
    if timer.writing_since is not None:
        activity.stage, activity.written = "writing", timer.written
        if (seconds := now - timer.writing_since) > MIN_TIMED_SECONDS:
            activity.tokens_per_second = timer.written / seconds
    elif report and report.total:
        activity.share_read = min(1, report.processed / report.total)
        if report.milliseconds > 0 and report.processed > report.cached:
            rate = (report.processed - report.cached) * 1000 / report.milliseconds
            left = (report.total - report.processed) / rate
            activity.tokens_per_second = rate
            # It counts down between reports, but a late one does not mean that it is done.
            activity.seconds_left = max(left - (now - timer.moved_at), left / 4)
    elif (
        candidate.deployment.engine.progress_fields
        and len(timer.ahead) >= candidate.snapshot.facts.slots
    ):
        activity.stage = "queued"
