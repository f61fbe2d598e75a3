"""How long an attempt may go without progress."""

import math

from cabida.fleet.candidate import Candidate

LOCAL_IDLE_SECONDS = 900
TOKENS_PER_IDLE_TIMEOUT = 1000
MAX_SECONDS_PER_TOKEN = 0.5
"""Work that an engine does in silence is given time by its size, at the faster of these rates."""


def find_idle_limits(candidate: Candidate, streams: bool) -> tuple[float, float]:
    """Give the longest silence before the first progress, and after it."""
    deployment, verdict = candidate.deployment, candidate.verdict
    stated = deployment.settings.idle_timeout
    reports = candidate.request.api in deployment.engine.progress_fields
    if deployment.settings.stated_timeout and not stated:
        return math.inf, math.inf
    if not deployment.is_local:
        idle = stated or deployment.settings.timeout
        return idle, idle
    idle, prompt = stated or LOCAL_IDLE_SECONDS, verdict.input_tokens or 0
    per_token = min(idle / TOKENS_PER_IDLE_TIMEOUT, MAX_SECONDS_PER_TOKEN)
    if stated and reports and streams:
        return idle, idle
    # Some engines show nothing of a tool call until it is whole.
    if not stated and (not streams or (candidate.request.conversation.tools and not reports)):
        room = candidate.output_cap or candidate.snapshot.envelope.output_room(prompt)
        idle += max(room or 0, verdict.reserved_output) * per_token
    return idle + prompt * per_token, idle
