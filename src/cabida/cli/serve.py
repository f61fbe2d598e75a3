from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from cabida.cli.common import ConfigOption, UpstreamOption, note, open_config
from cabida.core.errors import ConfigError

if TYPE_CHECKING:
    from cabida.config.schema import Config

app = typer.Typer()


@app.command()
def serve(
    upstream: UpstreamOption = None,
    host: Annotated[str, typer.Option(help="Beyond loopback, keys are required.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 4141,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes on this machine.")] = 1,
    config: ConfigOption = None,
) -> None:
    """Run the gateway and its console until Ctrl-C or SIGTERM."""
    import asyncio
    import logging

    from cabida.client.async_client import discover
    from cabida.config.loader import is_named
    from cabida.server import process
    from cabida.server.access import check_access
    from cabida.server.logs import configure_logging

    if workers > 1 and sys.platform == "win32":
        raise ConfigError(
            "On Windows the gateway is one process. Leave out --workers, or use WSL or a container."
        )
    discovered = asyncio.run(discover(upstream)) if upstream else None
    launch = process.Launch(open_config(config).path, host, discovered, found=not is_named(config))
    loaded = launch.load()
    offer = _describe_models(loaded)
    check_access(loaded, host)
    configure_logging(loaded.log_format)
    listener = process.listen(host, port)
    address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"

    def ready() -> None:
        message = f"cabida is serving {offer} at {address}/v1, with its console at {address}/"
        if loaded.log_format == "json":
            logging.getLogger("cabida.server").info("%s", message)
        else:
            note(message)

    if workers == 1:
        process.run_loop(process.serve(launch, listener, ready, asyncio.Event()))
    elif sys.platform != "win32":
        from cabida.server.supervisor import Supervisor

        process.run_loop(Supervisor(launch, listener).run(workers, ready))


def _describe_models(config: Config) -> str:
    from cabida.engines import providers_with_keys

    if names := [*config.routes, *config.deployments]:
        return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
    if config.catalogue and (providers := providers_with_keys()):
        return f"the models of {', '.join(providers)}"
    raise ConfigError(
        "There is nothing to serve. Give --upstream URL, write a cabida.yaml with `cabida init`, "
        "or set a provider's key such as OPENAI_API_KEY."
    )
