"""What happened on one call to an upstream. Billing and learning both start from it."""

from msgspec import Struct

from cabida.core.change import Change
from cabida.core.failure import Failure
from cabida.core.reply import Reply, Usage
from cabida.fleet.candidate import Candidate
from cabida.fleet.evidence import Evidence
from cabida.fleet.truncation import find_truncation

MAX_REPORTED_TOKENS = 2**31


class Received(Struct, frozen=True):
    """All that came of a reply, whether or not it came to its end."""

    reply: Reply
    output_bytes: int = 0
    """For an estimate, where no usage is reported."""
    content: bytes = b""
    """The reply as it came, if it came whole."""
    begun_at: float | None = None
    """When a part of it first reached the caller, on the monotonic clock."""
    first_output_at: float | None = None
    """When the first of a stream's output reached us."""
    changes: tuple[Change, ...] = ()
    """What was done to `content`."""


class Exchange(Struct, frozen=True, kw_only=True):
    candidate: Candidate
    request_bytes: int
    received: Received
    accepted: bool
    """The upstream began a successful reply."""
    completed: bool
    """The upstream finished its reply, even if that then proves to be truncated."""
    failure: Failure | None
    began: float
    ended: float

    @property
    def usage(self) -> Usage | None:
        """The reported usage, unless its figures are no counts of anything."""
        if (usage := self.received.reply.usage) is None:
            return None
        given, written = usage.input_tokens or 0, usage.output_tokens or 0
        figures = (given, written, usage.cached_tokens, usage.cache_write_tokens)
        return usage if min(figures) >= 0 and max(figures) < MAX_REPORTED_TOKENS else None

    @property
    def conversation_usage(self) -> Usage | None:
        """The usage of a finished reply's last run on the conversation itself."""
        usage = self.usage if self.completed else None
        return usage and (usage.charges.context or usage)

    def weigh(self, request_id: str) -> Evidence:
        """Work out what this shows of the deployment. A prompt that was cut is a failure."""
        candidate, failure = self.candidate, self.failure
        usage, basis = self.conversation_usage, candidate.basis
        reported = usage.input_tokens if usage else None
        if failure and not failure.quoted:
            reported = failure.input_tokens
        # A probe sends too much on purpose, and judges the reply itself.
        learns = candidate.scope.kind != "probe"
        if learns and usage and reported:
            # Some servers leave what they had cached out of the prompt's figure.
            cached = usage.cached_tokens + usage.cache_write_tokens
            failure = find_truncation(candidate, reported + cached * (cached > reported))
        fair = learns and candidate.is_plain_text and not (self.completed and failure)
        return Evidence(
            request_id=request_id,
            scope=candidate.scope,
            verdict=candidate.verdict,
            output_cap=candidate.output_cap or 0,
            tested=basis if fair else None,
            reported=reported or None,
            failure=failure,
            in_cooldown=candidate.cooldown is not None and not candidate.cooldown.binding,
        )
