"""The checks behind `cabida doctor`."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Literal

from cabida.clock import today
from cabida.config.contract_files import load_contract
from cabida.core.count import Counter
from cabida.core.errors import CabidaError, ConfigError, suggest
from cabida.core.failure import UpstreamFailed
from cabida.counting.hosted.counter import HostedCounter
from cabida.engines import GENERIC, identify, providers_with_keys
from cabida.fleet.deployment import Deployment
from cabida.fleet.overview import find_embedding_limit
from cabida.fleet.routes import Route
from cabida.insights.health import embeds
from cabida.pipeline.call import Call
from cabida.pipeline.runner import Pipeline
from cabida.server.access import check_access
from cabida.tokenizers import published, vocabularies

_SAMPLE = {
    "messages": [{"role": "user", "content": "What time is it in Lima?"}],
    "tools": [{"type": "function", "function": {"name": "now", "description": "The time."}}],
}


@dataclass(frozen=True)
class Check:
    """One line of the doctor's report."""

    status: Literal["ok", "warning", "error"]
    subject: str
    message: str
    fix: str | None = None
    exit_status: int = 0
    changes: tuple[str, ...] = ()
    """What was done to a live check's requests, so that each deployment would take them."""


def _error(subject: str, error: CabidaError, fix: str | None = None) -> Check:
    return Check("error", subject, error.message, fix, error.exit_status)


async def run_checks(pipeline: Pipeline) -> AsyncIterator[Check]:
    config = pipeline.config
    deployments = pipeline.fleet.deployments.values()
    if deployments or providers_with_keys():
        yield Check("ok", "configuration", str(config.path or "none, so the defaults hold"))
    else:
        nothing = ConfigError("there are no deployments, and no provider's key is set.")
        yield _error("configuration", nothing, "Run `cabida init --upstream URL`.")
    yield await asyncio.to_thread(_check_ledger, pipeline)
    if config.redis:
        await pipeline.state.get_many(["doctor"])
        if problem := pipeline.state.problem:
            fix = "Check the server, and the address: redis://USER:PASSWORD@HOST:6379/0."
            yield _error("redis", ConfigError(problem), fix)
        else:
            yield Check("ok", "redis", "answers")
    try:
        await asyncio.to_thread(check_access, config, "127.0.0.1")
    except ConfigError as error:
        yield _error("keys", error)
    for check in _check_contracts(pipeline):
        yield check
    for deployment in deployments:
        async for check in _check_deployment(pipeline, deployment):
            yield check


def _check_ledger(pipeline: Pipeline) -> Check:
    database = pipeline.ledger.database
    fix = "Correct `ledger`, or make it reachable and writable."
    try:
        pipeline.ledger.newest(limit=1)
    except ConfigError as error:
        return _error("ledger", error, fix)
    if database.file:
        nearest = next(path for path in (database.file, *database.file.parents) if path.exists())
        if not os.access(nearest, os.W_OK) or (nearest != database.file and not nearest.is_dir()):
            return _error("ledger", ConfigError(f"{nearest} cannot be written to."), fix)
    return Check("ok", "ledger", database.name)


def _check_contracts(pipeline: Pipeline) -> Iterator[Check]:
    config = pipeline.config
    routed = [route.contract for route in config.routes.values() if route.contract]
    for name, source in ({name: name for name in routed} | config.contracts).items():
        try:
            stale = load_contract(source).check({}, today()).stale
        except CabidaError as error:
            yield _error(f"contract {name}", error)
        else:
            fix = f"Run `cabida rules reverify {name}`." if stale else None
            message = "its rules are stale" if stale else "loads"
            yield Check("warning" if stale else "ok", f"contract {name}", message, fix)


def _makes_embeddings(pipeline: Pipeline, name: str) -> bool:
    try:
        return embeds(pipeline.ledger, name)
    except ConfigError:
        return False  # The ledger has a check of its own.


async def _check_deployment(pipeline: Pipeline, deployment: Deployment) -> AsyncIterator[Check]:
    name = deployment.name
    server = await _check_server(deployment)
    yield server
    offline = server.status == "error"
    if not offline and await pipeline.fleet.left_unloaded(deployment):
        yield Check("ok", name, "its model is not loaded, so its window is read on first use")
        return
    try:
        snapshot = await deployment.refresh(offline=offline)
        if snapshot.embeds or await asyncio.to_thread(_makes_embeddings, pipeline, name):
            window = find_embedding_limit(deployment) or "an unknown number of"
            yield Check("ok", name, f"it makes embeddings, of up to {window} tokens each")
            return
        counter = await deployment.counter(snapshot, offline=offline)
        if lacking := await _check_counter(deployment, counter):
            yield lacking
        sample = _SAMPLE if deployment.snapshot.tools is not False else _SAMPLE["messages"]
        call = Call(body=sample, api="chat", route=Route(name, [deployment]), offline=offline)
        verdict = (await pipeline.plan(call)).candidates[0]
    except CabidaError as error:
        yield _error(name, error)
        return
    how = "exact" if verdict.exact else "an estimate with an upper bound"
    wants_tokenizer = deployment.engine.self_hosted and not (
        deployment.settings.tokenizer or offline
    )
    if wants_tokenizer and not verdict.exact:
        yield Check("warning", name, f"its count is {how}", "State the model's `tokenizer`.")
    elif not offline:
        yield Check("ok", name, f"its count is {how} ({verdict.method})")
    limit = deployment.snapshot.envelope.usable_input()
    stated = deployment.settings.served_context_window
    if limit is not None and limit <= 0:
        no_room = ConfigError(f"its window of {verdict.window} leaves no room for input.")
        yield _error(name, no_room, "Lower `reserved_output` or `margin`.")
    elif limit:
        real = "" if deployment.snapshot.windows.real else "; its real window is unmeasured"
        yield Check("ok", name, f"window {verdict.window}, input limit {limit}{real}")
    served = deployment.snapshot.facts.served_window
    if stated and served and stated.tokens > served:
        message = f"served_context_window is {stated.tokens}, but the engine serves {served}"
        yield Check("warning", name, message, "Remove it, or restart the engine with more.")
    for warning in verdict.warnings:
        if "vocabulary is not at hand" not in warning:
            yield Check("warning", name, warning, _fix_for_warning(warning, name))


async def _check_counter(deployment: Deployment, counter: Counter) -> Check | None:
    """Warn of a vocabulary or of ctok that would count better. It waits for a download."""
    name = deployment.name
    lacks = deployment.lacks
    if lacks and (why := await vocabularies.why_absent(lacks)):
        message = f"its count is estimated for want of the {lacks} vocabulary: {why}"
        file = published.FILES[lacks][0]
        folder = published.cache_folder()
        fix = f"Save {file.address} in {folder or 'TIKTOKEN_CACHE_DIR'}, under any name."
        if vocabularies.lacks_tiktoken(lacks):
            fix = "Install cabida with an x86-64 Python, and then: pip install tiktoken"
        return Check("warning", name, message, fix)
    is_claude = isinstance(counter, HostedCounter) and counter.ctok_version
    if not is_claude or deployment.ctok_counter or deployment.engine.self_hosted:
        return None
    message = (
        "Claude's text is estimated, so about a third of its window goes unused. "
        "With ctok, which needs Python 3.12, it is counted to within 1%"
    )
    old = sys.version_info < (3, 12)
    return Check(
        "warning", name, message, f"Install {'cabida on Python 3.12 or later' if old else 'ctok'}."
    )


def _fix_for_warning(warning: str, name: str) -> str | None:
    if "stale" in warning:
        return f"Run `cabida probe {name} --save`, or correct the figure and its date."
    if "tool" in warning:
        return "Serve a template that renders tools, or state `tools: prompt`."
    return None


def _fix_for_refusal(deployment: Deployment) -> str:
    if deployment.settings.api_key_command:
        return "Have `api_key_command` print a valid key."
    if deployment.endpoint.credential:
        return "Give the identity that is signed in the right to call this model."
    besides = ", and check `headers`" if deployment.settings.headers else ""
    return f"Set a valid key in {deployment.key_env or '`api_key_env`'}{besides}."


async def _check_server(deployment: Deployment) -> Check:
    name = deployment.name
    engine = deployment.engine
    model = deployment.settings.model
    try:
        await deployment.locate()
        endpoint = deployment.endpoint
        try:
            await endpoint.key()
        except UpstreamFailed as error:
            return Check("error", name, error.message, None, ConfigError.exit_status)
        if engine.hosted:
            if await engine.check_key(endpoint, deployment.snapshot.model):
                return Check("ok", name, f"{endpoint.address} answers, and takes the key")
            untried = f"{endpoint.address} has no free route on which to try the key"
            return Check("ok", name, f"it is set up, but {untried}")
        found, models = await identify(endpoint)
    except ConfigError as error:
        return _error(name, error)
    except UpstreamFailed as error:
        if engine.classify(error.failure).kind == "authentication":
            return _error(name, error, _fix_for_refusal(deployment))
        if engine.hosted:
            keys = ", ".join(f"`{key}`" for key in ("model", *engine.placed_by))
            return _error(name, error, f"Check {keys} and `base_url`.")
        return _error(name, error, "Start the server, or correct `base_url`.")
    if found not in (engine, GENERIC):
        return Check(
            "warning",
            name,
            f"the server is {found.name}, not {engine.name}",
            f"Set `engine: {found.name}`.",
        )
    if model and models and not {model, f"{model}:latest"} & set(models):
        message = f"the server does not list {model!r}.{suggest(model, models)}"
        return Check("warning", name, message, f"Set `model` to one of: {', '.join(models[:10])}.")
    return Check("ok", name, f"{engine.name} answers at {endpoint.address}")
