"""Tokens that expire: fetched on a thread, shared by every request, and renewed in good time.

After a 401 a new one is fetched, and the call is repeated once. If none can be had within 30
seconds, the request fails over.
"""

import asyncio
import re
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from cabida.core.failure import Failure, UpstreamFailed

FETCH_SECONDS = 30.0
RETRY_SECONDS = 5.0
"""How long a failed fetch stands, so that a busy gateway does not repeat it for every request."""
RENEW_AHEAD_SECONDS = 300
_REMEMBERED = 16


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)
    expires_at: float
    """By the wall's clock, which runs on while a machine sleeps."""


class NoToken(Exception):
    """Its message is our own, and so safe to show."""


class Credential:
    def __init__(
        self, fetch: Callable[[], Token], source: str, advice: str = "", *, optional: bool = False
    ) -> None:
        """`fetch` may block. `source` and `advice` word its failure, unless it is optional."""
        self._optional = optional
        self._fetch, self._source, self.advice = fetch, source, advice
        self._lock = threading.Lock()
        self._token: Token | None = None
        self._renew_at = 0.0
        self._fetching: Future[Token | str] | None = None
        """A token, or why there is none. Unlike a task, it serves callers on any loop."""
        self._give_up_at = self._fetch_again_at = 0.0
        self._issued: deque[str] = deque(maxlen=_REMEMBERED)

    @property
    def issued(self) -> tuple[str, ...]:
        """Recent tokens. A long stream may quote one that has since been replaced."""
        with self._lock:
            return tuple(self._issued)

    async def token(self, *, demanded: bool = False) -> str:
        """Empty where an optional one cannot be had, unless the upstream has `demanded` it."""
        token, now = self._token, time.time()
        if token and now < token.expires_at:
            if now >= self._renew_at:
                self._shared_fetch()
            return token.value
        fetching = self._shared_fetch()
        try:
            async with asyncio.timeout(self._give_up_at - time.monotonic()):
                outcome = await asyncio.wrap_future(fetching)
        except TimeoutError:
            outcome = fetching.result() if fetching.done() else "it did not answer in time"
        if isinstance(outcome, Token):
            return outcome.value
        if self._optional and not demanded:
            return ""
        message = f"{self._source} gave no credential: {outcome}. {self.advice}".strip()
        raise UpstreamFailed(Failure(kind="authentication", message=message))

    def refused(self, value: str) -> None:
        """Requests that were refused together cause one fetch between them."""
        with self._lock:
            if self._token and self._token.value == value:
                self._token = None

    def _shared_fetch(self) -> Future[Token | str]:
        with self._lock:
            if self._fetching is None or time.monotonic() >= self._fetch_again_at:
                self._fetching = Future()
                # A caller that leaves does not cancel it for the others.
                self._fetching.set_running_or_notify_cancel()
                self._give_up_at = time.monotonic() + FETCH_SECONDS
                self._fetch_again_at = self._give_up_at + RETRY_SECONDS
                # Not the loop's pool: a library that hangs would hold up the program's exit.
                threading.Thread(target=self._fill, args=[self._fetching], daemon=True).start()
            return self._fetching

    def _fill(self, future: Future[Token | str]) -> None:
        outcome = self._outcome()
        with self._lock:
            if isinstance(outcome, Token):
                life = outcome.expires_at - time.time()
                self._renew_at = outcome.expires_at - min(RENEW_AHEAD_SECONDS, life / 2)
                self._issued.append(outcome.value)
                self._token, self._fetch_again_at = outcome, 0.0
            else:
                self._fetch_again_at = time.monotonic() + RETRY_SECONDS
        future.set_result(outcome)

    def _outcome(self) -> Token | str:
        try:
            token = self._fetch()
            if not re.fullmatch(r"[!-~]+", token.value):
                raise NoToken("what it gave is empty, or is not one word of ASCII")
        except NoToken as error:
            return str(error)
        except Exception as error:
            # A library's own words may quote a token service's reply, or a helper's output.
            return f"it raised {type(error).__name__}"
        return token
