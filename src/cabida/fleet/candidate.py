"""One deployment's view of one request: what it would be sent, and whether that fits."""

from msgspec import Struct
from msgspec.structs import replace

from cabida.core.admission import DEFAULT_RESERVE
from cabida.core.change import Change
from cabida.core.conversation import Json, Request
from cabida.core.count import Count
from cabida.core.errors import CabidaError, TemplateRefused, Untranslatable
from cabida.core.failure import UpstreamFailed
from cabida.core.refusal import final_error
from cabida.core.verdict import Cause, Verdict
from cabida.engines.quirks.transforms import Target
from cabida.fleet.cooldown import Cooldown
from cabida.fleet.deployment import Deployment
from cabida.fleet.snapshot import Snapshot
from cabida.store.limits import Scope
from cabida.store.records import Fit
from cabida.wire.charges import is_pro_mode
from cabida.wire.codecs import codec_for


class Candidate(Struct, frozen=True):
    deployment: Deployment
    scope: Scope
    snapshot: Snapshot
    verdict: Verdict
    request: Request
    """In the deployment's protocol, with all but its model and output cap as they will be sent."""
    count: Count | None = None
    basis: Count | None = None
    """The count before drift or anchoring, which reported usage is compared with."""
    target: Target | None = None
    error: CabidaError | None = None
    """Why it could not be counted."""
    unconfirmed: bool = False
    """Its upstream's own count is wanted before it is sent the request, or ruled out."""
    fit: Fit | None = None
    offers_recall: bool = False
    """`fit` added `recall_context` to its tools, so a call of that is ours to answer."""
    min_output_cap: int | None = None
    """Where its cap was raised: how far that may fall again, for want of window or budget."""
    cooldown: Cooldown | None = None
    tools_in_prompt: bool = False
    """The request's tools are written into its messages, so its calls come back as text."""
    constrained: bool = False
    """Its answer is held to a grammar of ours."""

    @property
    def output_cap(self) -> int | None:
        """The cap that was admitted: ours, or else the request's own."""
        return self.verdict.output_cap or self.request.conversation.output_cap

    @property
    def is_plain_text(self) -> bool:
        """Media, server-side tools, held history and pro mode cost what no count could know."""
        conversation, basis = self.request.conversation, self.basis
        hidden = conversation.held_history or basis is None or basis.components["images"]
        return conversation.is_plain and not (hidden or is_pro_mode(self.request.body))

    def with_output_cap(self, cap: int | None) -> "Candidate":
        return replace(self, verdict=replace(self.verdict, output_cap=cap))

    def apply_output_cap(self) -> tuple[Json, int | None, tuple[Change, ...]]:
        """Give the body to send, the cap to set in it if any, and every change to the request.

        This comes last, since a budget or a refusal may still lower the cap after planning.
        """
        request, cap = self.request, self._new_cap()
        asked = request.conversation.output_cap
        if cap is None or cap == asked:
            return request.body, None, request.changes
        if asked is None and cap == self.snapshot.envelope.max_output_tokens:
            return request.body, cap, request.changes  # That is what no cap means.
        verb = "lowered" if cap < (asked or 0) else "raised"
        verb = f"{verb} the output cap from {asked}" if asked else "set the output cap"
        changes = (*request.changes, Change("output_cap", f"{verb} to {cap}"))
        if edit := codec_for(request).fit_reasoning(request.body, cap):
            return edit.body, cap, (*changes, edit.change)
        return request.body, cap, changes

    def _new_cap(self) -> int | None:
        request, verdict, envelope = self.request, self.verdict, self.snapshot.envelope
        if verdict.output_cap:
            least = self.deployment.engine.min_output_caps.get(request.api, 1)
            return max(verdict.output_cap, least)
        uncapped = verdict.admitted and request.conversation.output_cap is None
        if not (uncapped and codec_for(request).needs_output_cap):
            return None
        # A provider refuses a cap above the model's own.
        room = envelope.max_output_tokens and envelope.output_room(verdict.upper_bound or 0)
        return room if room and room > 0 else verdict.reserved_output or DEFAULT_RESERVE


def rule_out(
    deployment: Deployment, scope: Scope, request: Request, error: CabidaError
) -> Candidate:
    """Make the candidate of a deployment that could not so much as count the request."""
    cause: Cause = "unavailable"
    if isinstance(error, Untranslatable | TemplateRefused):
        cause = "protocol" if isinstance(error, Untranslatable) else "template"
    verdict = Verdict(deployment=deployment.name, cause=cause, reason=error.message)
    if isinstance(error, UpstreamFailed):
        error = final_error([(deployment.name, error.failure)])
    return Candidate(deployment, scope, deployment.snapshot, verdict, request, error=error)
