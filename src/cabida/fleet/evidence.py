"""What one attempt shows about a deployment."""

from msgspec import Struct

from cabida.core.count import Count
from cabida.core.failure import Failure
from cabida.core.verdict import Verdict
from cabida.counting.drift import Sample
from cabida.store.limits import Scope


class Evidence(Struct, frozen=True, kw_only=True):
    request_id: str
    scope: Scope
    verdict: Verdict
    output_cap: int
    """The cap that was sent, or 0."""
    tested: Count | None
    """Our count, where the upstream's own is a fair test of it."""
    reported: int | None
    """The prompt's size by the upstream's account."""
    failure: Failure | None
    in_cooldown: bool

    @property
    def sample(self) -> Sample | None:
        tested, reported = self.tested, self.reported
        return Sample(tested.total, tested.upper_bound, reported) if tested and reported else None
