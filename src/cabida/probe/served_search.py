"""Search for the served window: where an endpoint refuses, or silently truncates. No I/O.

- Timeouts and rate limits are tried again. If one length keeps timing out, or is over a limit on
  tokens per minute, the result is "at least N".
- With no usage and no stated `tokenizer`, the window is in cabida's estimate of tokens, unless a
  refusal names it. With no usage and a model too weak for the codes, truncation cannot be seen.
- A model that always forgets one end of a long prompt looks like truncation. Name a self-hosted
  `engine`, and its usage is believed instead.
"""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from msgspec import Struct

from cabida.probe.readings import Calibration, Reading

FIRST_SIZE = 80
"""This and its double are taken to fit. They show how it counts, and if it repeats codes."""
MAX_SIZE = 2**22
PRECISION = 0.01
_FINEST = 6
_BESIDE = 0.004
_CODE_TRIES = 3

FailureSign: TypeAlias = Literal["refusal", "usage", "codes"]


class SearchStep(Struct, frozen=True):
    size: int
    wants_codes: bool
    """The model is asked to repeat the codes. Otherwise its answer is capped at almost nothing."""


class ServedWindow(Struct, frozen=True, kw_only=True):
    status: Literal["measured", "at_least", "inconclusive"]
    tokens: int | None = None
    low: int | None = None
    """The longest prompt that was accepted and not truncated."""
    high: int | None = None
    evidence: FailureSign | None = None
    """How a longer prompt was seen to fail."""
    notes: tuple[str, ...] = ()


class ServedSearch:
    """Call `next_step`, try such a prompt, and `observe` the reading, until None."""

    def __init__(self, stated: int | None, guesses: Iterable[int], *, trusts_usage: bool) -> None:
        """The window that the engine has `stated`, and `guesses`, only say where to look first."""
        self.calibration = Calibration()
        self._stated = [stated] if stated else []
        self._guesses = list(guesses)
        self._trusts_usage = trusts_usage
        self._accepted: list[Reading] = []
        self._failed: list[tuple[Reading, FailureSign]] = []
        self._suspects: list[Reading] = []
        self._stopped: Reading | None = None
        self._repeats_codes = self._has_usage = True
        self._tried: set[tuple[int, bool]] = set()

    @property
    def calibrated(self) -> bool:
        return len(self._accepted) >= 2

    def observe(self, reading: Reading) -> None:
        self._tried.add((reading.target, bool(reading.right)))
        suspects = self._suspects
        self._suspects = []
        if reading.outcome == "unanswered":
            self._stopped = reading
        elif reading.outcome == "refused":
            self._failed.append((reading, "refusal"))
            self._stated[:0] = [reading.named_limit] if reading.named_limit else []
            if not self._has_usage:
                self.calibration.add(reading)
        elif self._is_cut_by_usage(reading):
            self._failed.append((reading, "usage"))
        elif not self.calibrated:
            self._repeats_codes &= reading.right == (True, True, True)
            self._accept(reading)
            if self.calibrated and not self.calibration.follows_usage:
                self._has_usage = False
                self.calibration = Calibration()
        elif not self._has_lost_codes(reading):
            self._accept(reading)
        elif len(suspects) + 1 < _CODE_TRIES and not self._has_failed_alike(reading):
            self._suspects = [*suspects, reading]
        else:
            self._failed.append((reading, "codes"))

    def _accept(self, reading: Reading) -> None:
        self._accepted.append(reading)
        if self._has_usage:
            self.calibration.add(reading)

    def _is_cut_by_usage(self, reading: Reading) -> bool:
        if not (reading.reported and self._has_usage and self.calibration.follows_usage):
            return False
        # A count that has stalled shows a cut of a few tokens, which no margin could.
        missing = self.calibration.size(reading.counted) - reading.reported
        stalled = reading.reported <= self._low and missing >= _FINEST
        level = reading.reported in self._list_plateaus() and missing >= 2
        return stalled or level or self.calibration.falls_short(reading)

    def _has_failed_alike(self, reading: Reading) -> bool:
        return any(failed.right == reading.right for failed, why in self._failed if why == "codes")

    def _list_plateaus(self) -> list[int]:
        return [reading.reported or 0 for reading, evidence in self._failed if evidence == "usage"]

    def _has_lost_codes(self, reading: Reading) -> bool:
        if not (self._judges_by_codes and reading.right):
            return False
        start, _, end = reading.right
        # With the usage in order, a lost middle or a useless answer is the model's own failing.
        return start != end if self._has_usage else not all(reading.right)

    @property
    def _judges_by_codes(self) -> bool:
        usage_tells = self._has_usage and (self._trusts_usage or self._list_plateaus())
        return self._repeats_codes and not usage_tells

    @property
    def _low(self) -> int:
        """The largest size accepted, by its reported usage where there is one."""
        sizes = (
            (self._has_usage and reading.reported) or self.calibration.size(reading.counted)
            for reading in self._accepted
        )
        return max(sizes, default=0)

    @property
    def _high(self) -> tuple[int, FailureSign] | None:
        """The smallest size that failed, and how. A refusal's includes the output cap."""
        bounds = (
            (
                self.calibration.size(reading.counted) + reading.cap * (evidence == "refusal"),
                evidence,
            )
            for reading, evidence in self._failed
        )
        return min(bounds, default=None)

    def _list_likely_windows(self) -> list[int]:
        # Ollama reports the window after a cut, or in some versions half of it plus two.
        cuts = [
            size for plateau in self._list_plateaus()[:1] for size in (plateau, 2 * (plateau - 2))
        ]
        return [*self._stated, *cuts, *self._guesses]

    def next_step(self, room: int, room_to_climb: int, caps: tuple[int, int]) -> SearchStep | None:
        """Choose the next prompt to try, or None when the search is over.

        `room` is the longest prompt affordable, and `caps` the output without and with codes.
        Until some prompt fails, only `room_to_climb` is used.
        """
        if self._stopped:
            return None
        step: SearchStep | None
        if self._suspects:
            step = SearchStep(self._suspects[0].target, True)
        elif not self.calibrated:
            size = 2 * self._accepted[0].counted if self._accepted else FIRST_SIZE
            step = None if self._failed else SearchStep(size, True)
        else:
            step = self._narrow(caps) if self._failed else self._climb(room_to_climb, caps)
        return step if step and step.size <= room else None

    def _climb(self, room: int, caps: tuple[int, int]) -> SearchStep | None:
        low = self._low
        codes = self._judges_by_codes
        marks = self._list_sizes_beside(self._list_likely_windows(), low, MAX_SIZE, codes, caps)
        if marks:
            # A guess may be far too high, and a truncated prompt is still paid for.
            size = min(marks)
            while size > 6 * low:
                size //= 4
        else:
            size = int(2 ** (low * 3 // 2).bit_length() * (1 - _BESIDE)) - caps[codes]
        if size > room:
            size = room if room > 1.2 * low else 0
        return SearchStep(size, codes) if 0 < size <= MAX_SIZE else None

    def _narrow(self, caps: tuple[int, int]) -> SearchStep | None:
        assert self._high
        low = self._low
        (high, evidence) = self._high
        refused = evidence == "refusal"
        # Close to a refusal, room for the codes would blur where it begins.
        codes = self._judges_by_codes and (not refused or high - caps[True] > 1.15 * low)
        high -= caps[codes] * refused
        if high - low <= max(_FINEST + 2, PRECISION * low):
            return None
        likely = [*self._list_likely_windows(), 2 ** (low - 1).bit_length()]
        # A prompt may come out a little off its size, so one middle may be asked for again.
        middle = round((low * high) ** 0.5)
        sizes = [
            *self._list_sizes_beside(likely, low, high, codes, caps),
            middle,
            middle + 1,
            middle - 1,
        ]
        return next((SearchStep(n, codes) for n in sizes if not self._has_tried(n, codes)), None)

    def _has_tried(self, size: int, codes: bool) -> bool:
        return (size, codes) in self._tried or (size, False) in self._tried

    def _list_sizes_beside(
        self, windows: list[int], low: int, high: int, codes: bool, caps: tuple[int, int]
    ) -> list[int]:
        """The sizes just below and just above each window that are still worth trying."""
        marks = []
        for window in windows:
            gap = max(3, int(_BESIDE * window))
            # A cut as small as the first gap may pass unseen; at the last size the count stalls.
            sizes = (window - caps[codes] - gap, window + gap, window + 2 * gap + _FINEST - 1)
            marks += [size for size in sizes if low + gap * 0.75 < size < high - gap * 0.75]
        return [size for size in marks if not self._has_tried(size, codes)]

    def result(self) -> ServedWindow:
        low = self._low
        notes = []
        if self._stopped:
            notes.append(
                f"A prompt of {self._stopped.target:,} tokens got no answer: {self._stopped.why}"
            )
        if not low:
            return ServedWindow(status="inconclusive", notes=tuple(notes))
        blind = not (self._has_usage or self._repeats_codes)
        if blind:
            notes.append(
                "The endpoint reports no usable token counts and its model does not repeat codes, "
                "so silent truncation could not be seen."
            )
        if self._high is None:
            status: Literal["at_least", "inconclusive"] = "inconclusive" if blind else "at_least"
            return ServedWindow(status=status, low=None if blind else low, notes=tuple(notes))
        high, evidence = self._high
        slack = min(reading.cap for reading, _ in self._failed) * (evidence == "refusal")
        narrow = high - slack - low <= max(3 * _FINEST, 1.8 * PRECISION * low)
        estimated = not (self._has_usage or self._accepted[-1].exact)
        # The endpoint's own figure stands only where the prompts on both sides bear it out.
        leeway = 2 if estimated and evidence == "refusal" else 1 + _BESIDE / 2
        own = [*self._stated, *self._list_plateaus()]
        borne_out = [window for window in own if low / leeway <= window <= high * leeway]
        if estimated and not borne_out:
            notes.append(
                "The endpoint reports no usable token counts, so this is in cabida's estimate of "
                "them. State the deployment's tokenizer for a closer figure."
            )
        tokens = next(iter(borne_out), low) if narrow else None
        return ServedWindow(
            status="measured" if narrow else "at_least",
            tokens=tokens,
            low=min(low, tokens or low),
            high=max(high, tokens or high),
            evidence=evidence,
            notes=tuple(notes),
        )
