from contextlib import suppress
from typing import Annotated

import typer

from cabida.cli.common import ConfigOption, ModelOption, UpstreamOption, find_asker, sanitise

app = typer.Typer()


@app.command()
def run(
    agent: Annotated[
        str,
        typer.Argument(metavar="AGENT", help="claude, codex, opencode, aider, pi, qwen or cline."),
    ],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGS]", help="The agent's own arguments.")
    ] = None,
    model: ModelOption = None,
    no_fit: Annotated[
        bool, typer.Option("--no-fit", help="Reject what outgrows the window; shorten nothing.")
    ] = False,
    upstream: UpstreamOption = None,
    config: ConfigOption = None,
) -> None:
    """Run a coding agent on your own models, through a gateway that ends with it.

    Exit status: the agent's. Before it starts, 2 for a mistake in the set-up and 3 for an upstream.
    """
    from cabida.agents.launcher import launch

    raise typer.Exit(
        launch(
            agent,
            arguments or [],
            model=model,
            fit=not no_fit,
            config_path=config,
            upstream=upstream,
            say=_say,
            ask=find_asker(2, 0),
        )
    )


def _say(line: str) -> None:
    # The terminal may have gone by the end, and the exit status must still be the agent's.
    with suppress(OSError), open(2, "wb", buffering=0, closefd=False) as stream:
        stream.write(f"cabida: {sanitise(line)}\n".encode())
