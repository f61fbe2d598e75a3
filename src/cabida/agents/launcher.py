"""Run a coding agent behind a private gateway, from the first checks to the summary."""

import asyncio
import os
import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from cabida.agents import aider, claude, cline, codex, opencode, pi, qwen
from cabida.agents.agent import KEY_ENV, Agent, Invocation, Session
from cabida.agents.node import check_node
from cabida.agents.preflight import PreflightResult, run_preflight
from cabida.agents.summary import summarise
from cabida.client.async_client import discover, open_ledger, with_deployments
from cabida.config.consent import Ask, check_for_run, watch_folder
from cabida.config.contract_files import load_contract, read_contract_text
from cabida.config.loader import find_config, is_named, read_config
from cabida.config.schema import Config
from cabida.core.errors import ConfigError, suggest
from cabida.programs import find_program
from cabida.server import process
from cabida.server.logs import hold_warnings

if sys.platform == "win32":
    from cabida.agents.windows_process import run_in_foreground
else:
    from cabida.agents.unix_process import run_in_foreground

_MODULES = (claude, codex, opencode, aider, pi, qwen, cline)
AGENTS = {module.AGENT.command: module.AGENT for module in _MODULES}
HOST = "127.0.0.1"


def launch(
    name: str,
    arguments: Sequence[str],
    *,
    model: str | None,
    fit: bool,
    config_path: Path | None,
    upstream: str | None,
    say: Callable[[str], object],
    ask: Ask | None,
) -> int:
    """Run the agent to its end, and give its exit status. `say` is silent while it runs."""
    agent, executable = _find_agent(name)
    config = read_config(find_config(config_path))
    if upstream:
        config = with_deployments(config, {})
    if not is_named(config_path):
        check_for_run(config, ask)
    if upstream:
        config = with_deployments(config, asyncio.run(discover(upstream)))
    ready = asyncio.run(run_preflight(agent, config, model, discovered=bool(upstream), fit=fit))
    conversation = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    served = ready.derivation.apply(config)
    key = os.environ[KEY_ENV] = secrets.token_urlsafe(24)
    console_key = secrets.token_urlsafe(24)
    with (
        hold_warnings() as warnings,
        watch_folder(),
        # Windows deletes no file that is open, and the agent may leave a helper running.
        tempfile.TemporaryDirectory(prefix="cabida-run-", ignore_cleanup_errors=True) as folder,
        process.in_background(
            process.Launch(
                config.path,
                HOST,
                conversation=conversation,
                console_key=console_key,
                in_force=_freeze_contracts(served, Path(folder)),
                reloads=False,
            )
        ) as address,
    ):
        session = Session(
            executable=executable,
            arguments=arguments,
            environment=_build_users_environment(),
            address=address,
            key=key,
            model=ready.derivation.model,
            sizes=ready.sizes,
            hosted_tools=ready.hosted_tools,
            folder=Path(folder),
        )
        invocation = agent.invoke(session)
        for line in _describe_run(agent, ready, served, invocation):
            say(line)
        say(f"The console is at {address}/?token={console_key}")
        # What the gateway warned of as it started, the opening has said.
        warnings.clear()
        status = run_in_foreground(
            [executable, *invocation.arguments], _build_agents_environment(session, invocation)
        )
    for line in (*warnings, *_summarise_run(config, conversation)):
        say(line)
    return status


def _find_agent(name: str) -> tuple[Agent, str]:
    if not (agent := AGENTS.get(name)):
        raise ConfigError(
            f"There is no agent named {name!r}; there are {', '.join(AGENTS)}."
            f"{suggest(name, AGENTS)}"
        )
    if not (executable := find_program(agent.command)):
        raise ConfigError(f"`{name}` is not on PATH. Install {agent.title} with: {agent.install}")
    check_node(agent, executable)
    return agent, executable


def _freeze_contracts(config: Config, folder: Path) -> Config:
    """Give routes copies of their contracts, so that the agent cannot edit its own rules."""
    routes = dict(config.routes)
    for number, (name, route) in enumerate(config.routes.items()):
        if route.contract:
            source = config.contracts.get(route.contract, route.contract)
            original = Path(load_contract(source).path or "")
            copy = folder / f"rules-{number}" / original.name
            copy.parent.mkdir()
            copy.write_bytes(read_contract_text(original).encode())
            routes[name] = route.model_copy(update={"contract": str(copy)})
    return config.model_copy(update={"routes": routes})


def _build_users_environment() -> dict[str, str]:
    """Copy the environment, with loopback exempt from proxies, which must not see the traffic."""
    spared = (os.environ.get(name, "").split(",") for name in ("no_proxy", "NO_PROXY"))
    hosts = dict.fromkeys(filter(None, [host for listed in spared for host in listed] + [HOST]))
    no_proxy = "*" if "*" in hosts else ",".join(hosts)
    return {**os.environ, "no_proxy": no_proxy, "NO_PROXY": no_proxy}


def _build_agents_environment(session: Session, invocation: Invocation) -> dict[str, str]:
    laid_over = {**invocation.defaults, **session.environment, **invocation.environment}
    return {
        name: value for name, value in laid_over.items() if invocation.environment.get(name) != ""
    }


def _describe_run(
    agent: Agent, ready: PreflightResult, config: Config, invocation: Invocation
) -> Iterator[str]:
    sizes = ready.sizes
    route = ready.derivation.route
    yield from ready.warnings
    yield (
        f"{agent.title} on {route}: a window of {sizes.window:,} tokens, {sizes.input_limit:,} for "
        f"input and at least {sizes.output_cap:,} for output; fit is "
        f"{'on' if config.routes[route].fit else 'off'}."
    )
    if invocation.taken_away:
        why = "The window is small, so it" if sizes.small else "No deployment offers it, so it"
        yield f"{why} runs without: {', '.join(invocation.taken_away)}."
    if invocation.ignored:
        yield (
            f"Ignored, since cabida sets the model: {', '.join(invocation.ignored)}. "
            "Choose one with --model before the `--`."
        )


def _summarise_run(config: Config, conversation: str) -> list[str]:
    """Summarise the run. A ledger that cannot be read must not change the exit status."""
    ledger = open_ledger(config)
    try:
        with closing(ledger.database):
            return summarise(ledger, conversation)
    except ConfigError as error:
        return [f"There is no summary. {error.message}"]
