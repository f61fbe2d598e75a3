"""A scripted model that reads the probe's prompts, behind an endpoint with chosen faults."""

import asyncio
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from cabida.client.async_client import open_pipeline
from cabida.config.loader import load_config
from cabida.probe.runner import Probe, ProbeOptions
from cabida.probe.tasks import Task
from tests.support.gateway import write_config
from tests.support.upstream import completion, failure

FRAMING = 7
WORDS = r"\s*\S+"
PIECES = r"(?s).{1,4}"
BYTES = r"(?s)."


def solve(text):
    """The right answers, found from the text alone."""
    if "code. " in text or "end code" in text:
        return re.findall(r"\b\d{5}\b", text)
    codes = dict(re.findall(r"(?:code for|código de) (\w+) (?:is|es) (\d+)", text))
    links = dict(
        re.findall(r"(\w+) (?:has the same code as|tiene el mismo código que) (\w+)", text)
    )
    answers = []
    for name in re.findall(r"(\w+)\?", text):
        while name in links:
            name = links[name]
        answers.append(codes.get(name, "unknown"))
    return answers


def refuse(status, message, **fields):
    return lambda size, window: failure(status, message.format(size=size, window=window), **fields)


CUTS = {
    "start": lambda tokens, window: tokens[-window:],
    "end": lambda tokens, window: tokens[:window],
    "middle": lambda tokens, window: tokens[: window // 2] + tokens[-(window // 2) :],
    "half": lambda tokens, window: tokens[-((window + FRAMING) // 2 + 2 - FRAMING) :],
}


@dataclass
class Endpoint:
    window: int = 10**9
    overflow: Callable | str = field(default=refuse(400, "No.", code="context_length_exceeded"))
    """A refusal, or the name of a cut."""
    counts_output: bool = False
    usage: str | None = "read"
    tokens: str = PIECES
    accuracy: Callable = lambda size: 1
    received: int = 0
    rng: random.Random = field(default_factory=lambda: random.Random(1))

    def __call__(self, seen):
        tokens = re.findall(self.tokens, seen.body["messages"][0]["content"])
        sent = len(tokens) + FRAMING
        self.received += sent
        if sent + seen.body["max_tokens"] * self.counts_output > self.window:
            if callable(self.overflow):
                return self.overflow(sent, self.window)
            tokens = CUTS[self.overflow](tokens, self.window - FRAMING)
        read = len(tokens) + FRAMING
        known = [each for each in solve("".join(tokens)) if self.rng.random() < self.accuracy(read)]
        known = known[: seen.body["max_tokens"] // 3]
        self.received += 3 * len(known)
        reported = {"read": read, "sent": sent, "constant": 10, None: None}[self.usage]
        return completion(" ".join(known), prompt_tokens=reported, completion_tokens=3 * len(known))


def configure(folder, upstream, **settings):
    deployment = {"base_url": upstream.url, "model": "scripted-model", **settings}
    return write_config(folder, deployments={"it": deployment})


def probe(config, **options):
    """In this process, which is much quicker than the command."""

    async def run():
        async with open_pipeline(load_config(config)) as pipeline:
            await pipeline.fleet.deployment("it").refresh()
            return await _probe(pipeline, **options).run()

    return asyncio.run(run())


def probe_of(config, **options):
    """One that is not run, and has asked the endpoint nothing."""

    async def make():
        async with open_pipeline(load_config(config)) as pipeline:
            return _probe(pipeline, **options)

    return asyncio.run(make())


def _probe(pipeline, budget=1_000_000, task=None, **options):
    chosen = ProbeOptions(budget=budget, task=task or Task(), seed=1, **options)
    return Probe(pipeline, pipeline.fleet.deployment("it"), chosen)
