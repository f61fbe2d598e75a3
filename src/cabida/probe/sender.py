"""Send one prompt of a wanted size through the pipeline, within the budget."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from cabida.core.errors import RequestRejected
from cabida.core.failure import Failure, UpstreamFailed
from cabida.core.reply import Usage
from cabida.core.verdict import Verdict
from cabida.fleet.deployment import Deployment
from cabida.fleet.routes import Route
from cabida.pipeline.call import Call
from cabida.pipeline.result import Result
from cabida.pipeline.runner import Pipeline
from cabida.probe.journal import Journal
from cabida.probe.readings import Calibration, Phase, Reading
from cabida.probe.tasks import Prompt, PromptWriter, Variant, codes_writer
from cabida.wire.failures import classify_event

WAITS = (0.5, 1, 2, 4, 8, 16, 32)
"""Seconds before each further try at a busy endpoint that names no wait of its own."""
MAX_WAIT_SECONDS = 120
MAX_TRIES = 30
_SIZING_ROUNDS = 6
_CALIBRATION_MARGIN = 1.15
_FAULTS = ("overload", "unreachable", "timeout")
_UNREAD = ("rate_limit", "too_large_for_rate", "quota", "authentication", "not_found")


class OutOfBudget(Exception):
    pass


@dataclass(frozen=True)
class ProbeRequest:
    phase: Phase
    size: int
    cap: int
    writer: Callable[[int], PromptWriter]
    """Given the call's number, so that no two calls begin alike."""
    calibration: Calibration
    graded: bool = True
    control: bool = False
    """It shows only whether the endpoint is up, and is not kept."""
    variant: Variant | None = None


@dataclass(frozen=True)
class _SizedPrompt:
    prompt: Prompt
    verdict: Verdict
    counted: int


class ProbeSender:
    def __init__(
        self,
        pipeline: Pipeline,
        deployment: Deployment,
        journal: Journal,
        budget: int,
        on_wait: Callable[[str], None],
    ) -> None:
        self._pipeline = pipeline
        self._deployment = deployment
        self._journal = journal
        self._budget = budget
        self._on_wait = on_wait
        self._characters_per_token: dict[Phase, float] = {"served": 4.0, "trial": 2.5, "real": 2.5}
        self._answered = False
        self._patience = 2
        """How many faults in a row may be chance."""

    @property
    def tokens_left(self) -> int:
        return self._budget - self._journal.spent

    def room(self, phase: Phase, calibration: Calibration) -> int:
        """Estimate the longest prompt that the remaining budget covers."""
        latest = self._get_readings(phase)[-1:]
        close = not latest or latest[0].exact or (phase == "served" and calibration.follows_usage)
        return int(self.tokens_left / (_CALIBRATION_MARGIN + 0.02 if close else 2))

    async def read(self, request: ProbeRequest) -> Reading:
        """Try until the endpoint answers or refuses. Raises where waiting is of no use."""
        tries = 0
        faults = 0
        waited = 0.0
        while isinstance(outcome := await self._send_once(request, faults), UpstreamFailed):
            failure = outcome.failure
            wait = failure.retry_after or WAITS[min(tries, len(WAITS) - 1)]
            down = failure.kind == "unreachable" and not self._answered
            passing = _is_busy(failure) or (failure.kind in _FAULTS and faults < self._patience)
            too_long = wait > MAX_WAIT_SECONDS or (tries >= len(WAITS) and waited >= sum(WAITS))
            if down or not passing or too_long or tries == MAX_TRIES:
                raise outcome
            self._on_wait(f"{failure.kind.replace('_', ' ')}; trying again in {wait:.3g} s")
            await asyncio.sleep(wait)
            tries = tries + 1
            faults = faults + (not _is_busy(failure))
            waited = waited + wait
            if faults == self._patience and not _is_busy(failure) and not request.control:
                # Only if a short prompt still works can the length be to blame.
                codes = partial(codes_writer, self._journal.seed)
                await self.read(
                    ProbeRequest("served", 0, request.cap, codes, Calibration(), control=True)
                )
        if faults and outcome.outcome == "answered":
            self._patience = 6
        return outcome

    async def _send_once(self, request: ProbeRequest, faults: int) -> Reading | UpstreamFailed:
        kept = not request.control
        sized = await self._size_prompt(request)
        bound = self._bound_tokens(sized, request)
        if bound + request.cap > self.tokens_left:
            raise OutOfBudget
        reading = Reading(
            phase=request.phase,
            target=request.size,
            counted=sized.counted,
            exact=sized.verdict.exact,
            cap=request.cap,
            outcome="refused",
            variant=request.variant,
        )
        self._journal.reserve(bound + request.cap)
        sent = sized.verdict.upper_bound or bound
        if request.calibration.follows_usage:
            sent = request.calibration.size(sized.counted)
        try:
            result = await self._pipeline.run(self._build_call(sized.prompt, request.cap))
        except RequestRejected as error:
            # The pipeline puts its own figures ahead of the upstream's words.
            said = classify_event(error.message.partition(f"{self._deployment.name}: ")[2])
            reading = replace(
                reading, named_limit=said.limit, reported=said.input_tokens, why=said.message
            )
            self._journal.settle(
                min(said.input_tokens or sent, bound), 0, reading if kept else None
            )
            return reading
        except UpstreamFailed as error:
            failure = error.failure
            failed = self._blame_length(reading, failure, faults) if kept else None
            unread = failure.kind in _UNREAD or _is_busy(failure)
            spent = sent + request.cap * (failure.kind == "timeout")
            self._journal.settle(0 if unread else spent, 0, failed)
            return failed or error
        self._answered = True
        usage = result.usage or Usage()
        graded = request.graded and not _is_starved(result)
        reading = replace(
            reading,
            outcome="answered",
            reported=max(0, usage.input_tokens or 0) or None,
            right=sized.prompt.grade(result.text) if graded else (),
        )
        written = usage.output_tokens
        if written is None or written < 0:
            written = min(request.cap, len(result.text.encode()))
        read = self._get_trusted_size(reading, request.calibration) or sent
        self._journal.settle(read + written, result.cost_usd or 0, reading if kept else None)
        return reading

    def _get_trusted_size(self, reading: Reading, calibration: Calibration) -> int | None:
        """Return the reported size, or None if the server seems to have truncated the prompt."""
        reported = reading.reported or 0
        stalled = reading.phase == "served" and any(
            other.reported == reported and other.counted != reading.counted
            for other in self._get_readings("served")
        )
        doubtful = stalled or reported < reading.counted / 4 or calibration.falls_short(reading)
        return None if doubtful else reported

    def _blame_length(self, reading: Reading, failure: Failure, faults: int) -> Reading | None:
        """Read a failure as caused by the prompt's length, if the endpoint has answered before."""
        if not any(other.outcome == "answered" for other in self._journal.readings):
            return None
        persists = faults >= self._patience and not _is_busy(failure)
        if failure.kind == "too_large_for_rate" or (failure.kind == "timeout" and persists):
            return replace(reading, outcome="unanswered", why=failure.message)
        if failure.kind == "caller" or (failure.kind in _FAULTS and persists):
            return replace(reading, why=failure.message)
        return None

    def _bound_tokens(self, sized: _SizedPrompt, request: ProbeRequest) -> int:
        """Bound the tokens that the endpoint can bill for this prompt."""
        bound = sized.verdict.upper_bound or sized.counted
        earlier = self._get_readings(request.phase)
        if not earlier:
            # Until it has shown how it counts, a token may be as little as a byte.
            return bound + len(sized.prompt.text.encode())
        if not request.calibration.follows_usage:
            ratio = max((reading.reported or 0) / reading.counted for reading in earlier)
            return max(bound, math.ceil(sized.counted * ratio * _CALIBRATION_MARGIN))
        measured = math.ceil(request.calibration.size(sized.counted) * _CALIBRATION_MARGIN)
        measured += request.calibration.uncertainty(sized.counted)
        # The served window's filler never varies, but a user's documents may.
        return measured if request.phase == "served" else max(bound, measured)

    def _get_readings(self, phase: Phase) -> list[Reading]:
        return [reading for reading in self._journal.readings if reading.phase == phase]

    async def _size_prompt(self, request: ProbeRequest) -> _SizedPrompt:
        """Adjust the filler until the prompt counts as the size that was asked for."""
        write = request.writer(self._journal.calls)
        tolerance = max(1, request.size * (0.0005 if request.phase == "served" else 0.015))
        rate = self._characters_per_token[request.phase]
        characters = max(0, int((request.size - 80) * rate))
        tries = []
        for _ in range(_SIZING_ROUNDS):
            prompt = write(characters)
            verdict = (await self._pipeline.plan(self._build_call(prompt, request.cap))).candidates[
                0
            ]
            counted = verdict.input_tokens or 1
            size = max(1, request.calibration.size(counted))
            tries.append((abs(size - request.size), _SizedPrompt(prompt, verdict, counted)))
            rate = self._characters_per_token[request.phase] = len(prompt.text) / size
            adjusted = max(0, characters + math.floor((request.size - size) * rate))
            if tries[-1][0] <= tolerance or adjusted == characters:
                break
            characters = adjusted
        return min(tries, key=lambda attempt: attempt[0])[1]

    def _build_call(self, prompt: Prompt, cap: int) -> Call:
        deployment = self._deployment
        body = {"messages": [{"role": "user", "content": prompt.text}], "max_tokens": cap}
        # Hosted reasoning models refuse any temperature but their own.
        if deployment.engine.self_hosted:
            body["temperature"] = 0
        route = Route(deployment.name, [deployment])
        return Call(body=body, api="chat", route=route, purpose="probe")


def _is_busy(failure: Failure) -> bool:
    return failure.kind == "rate_limit" or failure.status in (503, 529)


def _is_starved(result: Result) -> bool:
    """Say whether thinking used up the output cap. That does not count as a wrong answer."""
    choice = result.body["choices"][0]
    message = choice.get("message") or {}
    thought = message.get("reasoning_content") or message.get("reasoning")
    thought = thought or "<think>" in result.text or (result.usage or Usage()).reasoning_tokens
    return bool(thought) and choice.get("finish_reason") == "length"
