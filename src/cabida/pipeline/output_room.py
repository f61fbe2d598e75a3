"""Give an answer more room than its cap, where the route or a repair calls for that.

The repair of a call that was cut off gets more room on any route, as far as the window allows:
twice the cap, or 32,000 if the model is self-hosted or the route raises caps.
"""

from msgspec.structs import replace

from cabida.fleet.candidate import Candidate
from cabida.pipeline.job import Job, Round

MAX_RAISED_CAP = 32_000
"""What agents ask of a large model. Providers count a cap against a rate, used or not."""


def raise_output_cap(job: Job, round: Round, candidate: Candidate) -> Candidate:
    """Raise an admitted candidate's cap into the room that is free."""
    verdict, envelope = candidate.verdict, candidate.snapshot.envelope
    engine, raises = candidate.deployment.engine, job.route.settings.raise_output_cap
    if not (raises or round.cut_off_at) or not verdict.admitted:
        return candidate
    if job.route.settings.overrides.get("max_tokens"):
        return candidate
    room = envelope.output_room(verdict.upper_bound or 0)
    # A provider refuses a cap above its model's own, so that must be known.
    if room is None or (engine.hosted and not envelope.max_output_tokens):
        return candidate
    cap, shared = candidate.output_cap, candidate.snapshot.shared_window
    reserve = envelope.own_reserve(verdict.input_tokens or 0)
    floor = verdict.reserved_output if round.cut_off_at else min(verdict.reserved_output, reserve)
    if round.cut_off_at:
        wanted = max(2 * round.cut_off_at, MAX_RAISED_CAP if raises or engine.self_hosted else 0)
    elif floor < reserve:
        return candidate  # So small a cap is meant, as for a title.
    else:
        wanted = max(cap or 0, MAX_RAISED_CAP)
    if shared:
        # Only a repair may keep every other slot waiting.
        free = (shared - (verdict.upper_bound or 0)) // candidate.request.conversation.choices
        room = min(room, free if round.cut_off_at else max(floor, free // 2))
    elif cap is None or cap >= min(room, wanted):
        return candidate
    if (raised := min(room, wanted)) <= 0:
        return candidate
    return replace(candidate.with_output_cap(raised), min_output_cap=min(floor, raised))
