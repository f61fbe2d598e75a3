"""Choose the route, and find what would stop the agent before anything is started."""

import asyncio
from dataclasses import dataclass

from cabida.agents.agent import Agent
from cabida.agents.run_config import RunConfig, lowers_any_cap
from cabida.agents.token_limits import ASSUMED_WINDOW, TokenLimits, compute_limits, find_min_window
from cabida.client.async_client import open_pipeline
from cabida.config.schema import Config
from cabida.core.errors import CabidaError, ConfigError, UpstreamError
from cabida.core.failure import UpstreamFailed
from cabida.fleet.deployment import Deployment
from cabida.fleet.loading import wait_while_loading
from cabida.fleet.routes import Fleet, Route
from cabida.pipeline.call import Call
from cabida.pipeline.runner import Pipeline
from cabida.wire.framing import passes_untranslated

MAX_LISTED = 20
LOOSE = 1.3
_INSTRUCTION = (
    "Before changing a file, read it and follow its conventions. Search with `rg --files`, "
    "and explain briefly what each command does.\n"
)
_SAMPLE = {"messages": [{"role": "user", "content": _INSTRUCTION * 100}]}


@dataclass(frozen=True, kw_only=True)
class PreflightResult:
    derivation: RunConfig
    sizes: TokenLimits
    hosted_tools: bool
    warnings: list[str]


async def run_preflight(
    agent: Agent, config: Config, model: str | None, *, discovered: bool, fit: bool
) -> PreflightResult:
    async with open_pipeline(config) as pipeline:
        route = _choose_route(pipeline.fleet, model, discovered)
        found = await asyncio.gather(
            *(_check_deployment(pipeline, member) for member in route.deployments)
        )
    tried = zip(route.deployments, found, strict=True)
    ready = {member: result for member, result in tried if not isinstance(result, CabidaError)}
    errors = [result for result in found if isinstance(result, CabidaError)]
    if not ready:
        raise type(errors[0])(" ".join(error.message for error in errors))
    able = [
        member for member in ready if not agent.needs_tools or member.snapshot.tools is not False
    ]
    if not able:
        raise ConfigError(
            f"{agent.title} needs a model that takes tools, which is not so of "
            f"{', '.join(member.name for member in ready)}. Serve a model whose template renders "
            "tools, or choose another with --model."
        )
    sizes = compute_limits(
        [member.snapshot.envelope for member in able],
        [ready[member] for member in able],
        lowers_cap=lowers_any_cap(route),
    )
    denied = agent.spare_tools if sizes.small else ()
    derivation = RunConfig.of(config, route, fit=fit, denied_tools=denied)
    if not sizes.hold(agent.fixed_prompt):
        raise ConfigError(_explain_too_small(agent, derivation.route, sizes))
    unknown = [
        f"No window is known for {member.name}, so {ASSUMED_WINDOW:,} tokens are assumed. "
        "State its served_context_window, or run `cabida probe`."
        for member in able
        if not member.snapshot.envelope.window
    ]
    loose = [
        f"Counts for {member.name} are estimates, so less of its window can be used. "
        "State its `tokenizer` in cabida.yaml."
        for member in able
        if ready[member] > LOOSE and not member.engine.hosted
    ]
    return PreflightResult(
        derivation=derivation,
        sizes=sizes,
        hosted_tools=any(_runs_hosted_tools(member, agent) for member in able),
        warnings=[error.message for error in errors] + unknown + loose,
    )


def _choose_route(fleet: Fleet, model: str | None, discovered: bool) -> Route:
    config = fleet.config
    names = [route.name for route in fleet.offered()]
    if model:
        return fleet.resolve(model)
    if not config.deployments:
        raise ConfigError(
            "There is no model to run on. Give --upstream URL, write a cabida.yaml with "
            "`cabida init`, or name a provider's model with --model."
        )
    if len(config.deployments) > 1 and (discovered or len(config.routes) > 1):
        more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
        raise ConfigError(f"Choose a model with --model: {', '.join(names[:MAX_LISTED])}{more}.")
    return fleet.resolve(None)


async def _check_deployment(pipeline: Pipeline, deployment: Deployment) -> float | CabidaError:
    """Return a sample's upper bound over its count, or why the deployment is unusable."""
    route = Route(deployment.name, [deployment])
    offline = not deployment.engine.self_hosted

    async def contact() -> None:
        await _check_server(deployment)
        await deployment.counter(await deployment.refresh())

    try:
        await wait_while_loading(contact, lambda: deployment.name, deployment.load_seconds)
        call = Call(body=_SAMPLE, api="chat", route=route, offline=offline)
        verdict = (await pipeline.count(call)).candidates[0]
    except UpstreamFailed as error:
        said = f"{deployment.name} is not ready: {error.message.rstrip('.')}"
        said += "" if said.endswith("?") else "."
        if error.failure.status == 401:
            return ConfigError(f"{said} Set a valid key in {deployment.key_env or 'api_key_env'}.")
        return UpstreamError(f"{said} Start its server, or correct its address.")
    except CabidaError as error:
        return error
    return (verdict.upper_bound or 1) / (verdict.input_tokens or 1)


async def _check_server(deployment: Deployment) -> None:
    """Contact the server, which nothing else does when its window is stated."""
    await deployment.locate()
    try:
        await deployment.endpoint.key()
    except UpstreamFailed as error:
        raise ConfigError(f"{deployment.name} is not ready: {error.message}") from None
    try:
        await deployment.engine.listing(deployment.endpoint)
    except UpstreamFailed as error:
        # A server may well answer requests and yet not list its models, or not to this key.
        failure = error.failure
        if failure.kind in ("unreachable", "timeout") or failure.status in (401, 502, 503):
            raise


def _runs_hosted_tools(deployment: Deployment, agent: Agent) -> bool:
    untranslated = passes_untranslated(agent.api, deployment.engine.speaks, deployment.settings.api)
    return untranslated and not deployment.engine.self_hosted


def _explain_too_small(agent: Agent, route: str, sizes: TokenLimits) -> str:
    needed = find_min_window(agent.fixed_prompt, sizes.looseness)
    fix = f"It needs a window of at least {needed:,}, and works far better from 32,768."
    if sizes.window >= needed:
        fix = "Lower the deployment's reserved_output or margin, or raise its other limits."
    if sizes.looseness > LOOSE:
        fix += " Less will do once its `tokenizer` is stated, since its counts are now estimates."
    return (
        f"{route} is too small for {agent.title}: its window of {sizes.window:,} tokens leaves "
        f"{sizes.input_limit:,} for input, and the agent's own prompt takes about "
        f"{agent.fixed_prompt:,} before any work. {fix}"
    )
