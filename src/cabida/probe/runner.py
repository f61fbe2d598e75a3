"""One probe of one deployment: the served window, then the real one."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from cabida.clock import today
from cabida.core.errors import UpstreamError
from cabida.core.money import usd
from cabida.core.reply import Usage
from cabida.fleet.deployment import Deployment
from cabida.pipeline.runner import Pipeline
from cabida.probe.journal import Journal
from cabida.probe.readings import Calibration
from cabida.probe.real_window import RealWindowProbe, RealWindowResult
from cabida.probe.report import ProbeReport
from cabida.probe.sender import OutOfBudget, ProbeRequest, ProbeSender
from cabida.probe.served_search import FIRST_SIZE, ServedSearch, ServedWindow
from cabida.probe.tasks import Task, codes_writer
from cabida.wire.framing import takes_one_token_cap

CODES_CAP = 48
CLIMBING_SHARE = 0.6
"""Of the budget, for an endpoint that takes everything, when the real window is still to come."""


@dataclass(frozen=True, kw_only=True)
class ProbeOptions:
    budget: int
    task: Task
    served_only: bool = False
    seed: int | None = None
    resume: bool | None = None


class Probe:
    """One run of the probe. The deployment must be prepared, so that what it serves is known."""

    def __init__(self, pipeline: Pipeline, deployment: Deployment, options: ProbeOptions) -> None:
        self._deployment = deployment
        self._options = options
        self.on_progress: Callable[[str], None] = lambda news: None
        # Readings are of use only to a probe of the same model, served alike, with the same task.
        same = (
            deployment.setup,
            deployment.snapshot.serving,
            deployment.snapshot.facts.served_window,
        )
        name = xxh3_64_hexdigest(repr((same, options.task, options.seed)).encode())
        folder = pipeline.config.path.parent if pipeline.config.path else Path.cwd()
        path = folder / ".cabida" / f"probe-{name}.jsonl"
        self.journal = Journal(path, seed=options.seed, resume=options.resume)
        self._sender = ProbeSender(
            pipeline, deployment, self.journal, options.budget, lambda news: self.on_progress(news)
        )

    @property
    def tokens_left(self) -> int:
        return max(0, self._sender.tokens_left)

    @property
    def max_cost_usd(self) -> float | None:
        """The cost if every token left were billed at its dearest possible rate."""
        price = self._deployment.snapshot.envelope.price
        tokens = self.tokens_left
        if price is None:
            return None
        # A model that thinks may spend nearly all of a short call on output.
        dearest = (Usage(tokens, 0), Usage(tokens, 0, cache_write_tokens=tokens))
        with_output = price.cost(Usage(tokens, tokens)) - price.cost(Usage(tokens, 0))
        return usd(max(with_output, *map(price.cost, dearest)))

    async def run(self) -> ProbeReport:
        served = await self._measure_served()
        asked = self._options.task
        found = None if self._options.served_only else await self._measure_real(served)
        task = found.task if found else asked
        self.journal.finish()
        deployment = self._deployment
        marketed = self._deployment.snapshot.windows.marketed
        return ProbeReport(
            deployment=deployment.name,
            model=deployment.snapshot.serving,
            date=today(),
            task=str(task),
            wording=task.wording,
            eased=task not in asked.in_every_wording(),
            trials=found.trials if found else (),
            seed=self.journal.seed,
            marketed=marketed.tokens if marketed else None,
            served=served,
            real=found.window if found else None,
            budget=self._options.budget,
            tokens_spent=self.journal.spent,
            calls=self.journal.calls,
            cost_usd=round(self.journal.cost_usd, 6)
            if deployment.snapshot.envelope.price
            else None,
        )

    async def _measure_served(self) -> ServedWindow:
        deployment = self._deployment
        options = self._options
        sender = self._sender
        windows = deployment.snapshot.windows
        guesses = [window.tokens for window in (windows.served, windows.marketed) if window]
        guesses += filter(None, [deployment.snapshot.envelope.max_input_tokens])
        search = ServedSearch(
            deployment.snapshot.facts.served_window,
            guesses,
            trusts_usage=deployment.engine.self_hosted,
        )
        for reading in self.journal.readings:
            if reading.phase == "served":
                search.observe(reading)
        # Hosted providers refuse a cap of a few tokens.
        takes_one = not deployment.engine.hosted and takes_one_token_cap(deployment.api)
        caps = (1 if takes_one else 16, CODES_CAP)
        held_back = 0 if options.served_only else int(options.budget * (1 - CLIMBING_SHARE))
        writer = partial(codes_writer, self.journal.seed)
        with suppress(OutOfBudget):
            while True:
                room = sender.room("served", search.calibration) - CODES_CAP
                share = 1 - held_back / max(1, sender.tokens_left)
                step = search.next_step(room, int(room * share), caps)
                if step is None:
                    break
                self.on_progress(f"served window: trying {step.size:,} tokens")
                codes = step.wants_codes
                calibration = search.calibration if search.calibrated else Calibration()
                order = ProbeRequest("served", step.size, caps[codes], writer, calibration, codes)
                reading = await sender.read(order)
                if step.size == FIRST_SIZE and reading.outcome != "answered":
                    self.journal.finish()
                    raise UpstreamError(
                        f"{deployment.name} does not take even {step.size} tokens: {reading.why}"
                    )
                search.observe(reading)
        return search.result()

    async def _measure_real(self, served: ServedWindow) -> RealWindowResult:
        # Where truncation cannot be seen, it will show as wrong answers instead.
        taken = (
            reading.target for reading in self.journal.readings if reading.outcome == "answered"
        )
        return await RealWindowProbe(
            self._sender,
            self.journal,
            self._options.task,
            longest=served.tokens or served.low or max(taken, default=0),
            max_output=self._deployment.snapshot.envelope.max_output_tokens,
            on_progress=self.on_progress,
        ).run()
