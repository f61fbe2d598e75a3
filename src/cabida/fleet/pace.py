"""How many requests an upstream takes at once, as its refusals with `Retry-After` show.

With no limit stated, an upstream's `Retry-After` on a 429 or an overload sets the pace. The
requests queue, and after the pause only as many go at once as it was taking. That number grows
again within seconds. A request gives up after three pauses in which the upstream served nobody,
after ten of its own, or at a pause of over 30 seconds.
"""

import math
from collections import deque

MAX_PAUSE_SECONDS = 30
"""The longest `Retry-After` that is waited out on a route that states no `timeout`."""
MAX_FRUITLESS_ROUNDS = 3
MIN_PAUSE_SECONDS = 0.1
DOUBLING_SECONDS = 0.5
MAX_DOUBLINGS = 12
FIRST_HOLD_SECONDS = 4
MAX_HOLD_SECONDS = 60


class Pace:
    """After a refusal, only as many go at once as were in flight when it was sent.

    That number soon doubles away, unless another refusal bears it out. Then it holds for a while,
    since each try for more may cost everyone a pause.
    """

    refused_at = 0.0
    """When the latest round of refusals began. Those already sent are of that round."""
    _taken = 0
    _hold = 0.0
    _resumes_at = 0.0
    _grows_at = -math.inf

    def __init__(self) -> None:
        self._fruitless: deque[float] = deque(maxlen=MAX_FRUITLESS_ROUNDS)

    def find_limit(self, now: float) -> float:
        doublings = (now - self._grows_at) / DOUBLING_SECONDS
        if doublings > MAX_DOUBLINGS:
            return math.inf
        if now < self._resumes_at:
            return 0
        return int(max(1, self._taken) * math.exp2(max(0, doublings)))

    def note_refusal(self, sent_at: float, beside: int, wait: float, now: float) -> None:
        """`beside` is how many others were in flight when it was sent."""
        if sent_at <= self.refused_at:
            self._taken = min(self._taken, beside)
            return
        if self.find_limit(now) == math.inf:
            self._hold = 0
        elif beside and beside == self._taken:
            self._hold = min(max(2 * self._hold, FIRST_HOLD_SECONDS), MAX_HOLD_SECONDS)
        else:
            self._hold = FIRST_HOLD_SECONDS
        self.refused_at = now
        self._fruitless.append(now)
        self._taken = beside
        # Nothing may slip out before the cooldown is stored.
        self._resumes_at = now + min(wait, MIN_PAUSE_SECONDS)
        self._grows_at = now + min(wait, MAX_PAUSE_SECONDS) + self._hold

    def note_work(self) -> None:
        """It is serving others, so it is only busy."""
        self._fruitless.clear()

    def is_hopeless(self, since: float) -> bool:
        """Has it done nothing but refuse, round after round, since then?"""
        return len(self._fruitless) == MAX_FRUITLESS_ROUNDS and self._fruitless[0] >= since
