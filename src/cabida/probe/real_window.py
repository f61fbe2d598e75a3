"""The real window: find a form of the task that the model can do, then lengthen it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from cabida.probe.journal import Journal
from cabida.probe.readings import Calibration, Phase, Reading
from cabida.probe.real_search import MIN_LENGTH, RealSearch, RealWindow
from cabida.probe.sender import OutOfBudget, ProbeRequest, ProbeSender
from cabida.probe.tasks import Task
from cabida.probe.wording_choice import WordingRace, WordingScore

THINKING_ALLOWANCES = (0, 1024, 4096)
_FIRST_TRIAL_ITEM = 10**6
"""A wording is chosen on other items than it is measured on, or its luck would count twice."""


class _StillThinking(Exception):
    """The model needs more room to answer than it was given."""


class _NoRoom(Exception):
    """Not even a short task can be asked. The message says why."""


@dataclass(frozen=True)
class RealWindowResult:
    window: RealWindow
    task: Task
    """As it was measured, which may be easier than was asked for."""
    trials: tuple[WordingScore, ...]


class RealWindowProbe:
    """Measures the real window. What the journal already holds is not asked again."""

    def __init__(
        self,
        sender: ProbeSender,
        journal: Journal,
        asked: Task,
        *,
        longest: int,
        max_output: int | None,
        on_progress: Callable[[str], None],
    ) -> None:
        self._sender = sender
        self._journal = journal
        self._asked = asked
        self._longest = longest
        self._max_output = max_output
        self._on_progress = on_progress
        self._allowance = 0
        self._task = asked
        self._races: list[WordingRace] = []

    async def run(self) -> RealWindowResult:
        window = await self._measure_with_thinking()
        trials = tuple(trial for race in self._races for trial in race.trials)
        return RealWindowResult(window, self._task, trials)

    async def _measure_with_thinking(self) -> RealWindow:
        for self._allowance in THINKING_ALLOWANCES:
            self._task = self._asked
            self._races = []
            try:
                return await self._ease_until_able()
            except _StillThinking:
                continue
            except _NoRoom as why:
                return RealWindow(status="inconclusive", notes=(str(why),))
        still = f"The model was still thinking after {self._cap:,} tokens of output."
        return RealWindow(status="inconclusive", notes=(still,))

    async def _ease_until_able(self) -> RealWindow:
        # A probe begun by 0.1.0 had one wording and no trials. It goes on with that if it can.
        if any(
            reading.phase == "real" and not reading.variant for reading in self._journal.readings
        ):
            window = await self._lengthen(last_resort=False)
            if window.status != "unable":
                return window
        *harder, easiest = self._asked.ever_easier()
        for task in harder:
            if await self._choose_wording(task):
                window = await self._lengthen(last_resort=False)
                if window.status != "unable":
                    return window
        await self._choose_wording(easiest)
        return await self._lengthen(last_resort=True)

    async def _choose_wording(self, task: Task) -> bool:
        """Try the task's wordings, keep the best, and say whether it is good enough."""
        self._task = task
        race = WordingRace(task)
        self._races.append(race)
        self._compute_ceiling()
        replay = {
            worded: iter(self._get_earlier_readings("trial", worded))
            for worded in task.in_every_wording()
        }
        seen: list[Reading] = []
        while step := race.next_prompt():
            self._task, item = step
            reading = next(replay[self._task], None)
            if reading is None:
                self._on_progress(f"wording: trying {self._task}")
                try:
                    reading = await self._ask(
                        "trial", MIN_LENGTH, _FIRST_TRIAL_ITEM + item, Calibration()
                    )
                except OutOfBudget:
                    raise _NoRoom("The budget ended before a wording was chosen.") from None
            if reading.outcome != "answered":
                raise _NoRoom(_describe_failure(reading))
            seen.append(reading)
            _stop_if_starved(seen)
            if reading.right:
                race.observe(self._task, sum(reading.right))
        self._task = race.best
        return not race.lost

    async def _lengthen(self, *, last_resort: bool) -> RealWindow:
        overhead = min(self._cap, 100 + self._allowance)
        calibration = Calibration()
        search = RealSearch(
            self._compute_ceiling(), self._task.questions, overhead, patient=last_resort
        )
        seen = self._get_earlier_readings("real", self._task)
        for reading in seen:
            _observe(search, calibration, reading)
        _stop_if_starved(seen)
        while length := search.next_length(self._sender.room("real", calibration)):
            self._on_progress(f"real window: trying {length:,} tokens")
            try:
                seen.append(await self._ask("real", length, search.prompts_at(length), calibration))
            except OutOfBudget:
                break
            _observe(search, calibration, seen[-1])
            _stop_if_starved(seen)
        notes = [_describe_failure(reading) for reading in seen if reading.why]
        return replace(search.result(), notes=tuple(notes[-1:]))

    @property
    def _cap(self) -> int:
        cap = 24 * (self._task.questions + 1) + self._allowance
        return min(cap, self._max_output or cap)

    def _compute_ceiling(self) -> int:
        ceiling = int((self._longest - self._cap) * 0.97)
        if ceiling < MIN_LENGTH:
            raise _NoRoom(
                f"Too little input is known to fit beside an answer of {self._cap:,} tokens."
            )
        return ceiling

    def _get_earlier_readings(self, phase: Phase, task: Task) -> list[Reading]:
        return [
            reading
            for reading in self._journal.readings
            if (reading.phase, reading.cap) == (phase, self._cap)
            and (reading.variant or self._asked.variant) == task.variant
        ]

    async def _ask(self, phase: Phase, size: int, item: int, calibration: Calibration) -> Reading:
        writer = partial(self._task.writer, self._journal.seed, item)
        request = ProbeRequest(
            phase, size, self._cap, writer, calibration, variant=self._task.variant
        )
        return await self._sender.read(request)


def _describe_failure(reading: Reading) -> str:
    return f"A task of {reading.target:,} tokens failed: {reading.why}"


def _stop_if_starved(readings: list[Reading]) -> None:
    """Raise if over a fifth of the answers ran out of room while thinking. Fewer are ignored."""
    starved = sum(reading.outcome == "answered" and not reading.right for reading in readings)
    if starved > len(readings) // 5:
        raise _StillThinking


def _observe(search: RealSearch, calibration: Calibration, reading: Reading) -> None:
    if reading.outcome != "answered" or calibration.falls_short(reading):
        search.bar(reading.target)
        return
    calibration.add(reading)
    if reading.right:
        search.observe(reading.target, sum(reading.right))
