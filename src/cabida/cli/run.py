"""`cabida run`.

The agent is told that its model is `cabida`. Any other name that it asks for goes to the same
route, unless it is one of your routes, deployments or aliases. The gateway takes only a random key,
named `run`. The configuration and its contracts are read once, so the agent cannot change them. The
terminal, signals and exit status are the agent's.

Each agent is set up as follows. Tools are taken away only where the input limit is under 60,000
tokens. On any window, Claude Code and Codex lose web search unless a deployment is a provider that
speaks their protocol.

- Claude Code needs a window of 13,312. It gets `--settings`, with yours merged in. It keeps Bash,
  Read, Edit, Write, Glob and Grep, unless you give your own `--tools`.
- Codex needs 14,336. It gets `-c` and `--no-daemon`, and loses subagents, goals, questions to the
  user and thread management.
- opencode needs 13,312. It gets `OPENCODE_CONFIG_CONTENT`, and loses `task`, `todowrite`,
  `webfetch` and `skill`.
- aider needs 3,072. It gets its model options and two temporary files.
- pi needs 6,144, and Node.js 22.19. It gets `--model` and a temporary folder of links to your own.
- Qwen Code needs 21,504, and Node.js 22. It gets `OPENAI_*` and temporary system settings, with an
  administrator's merged in. It loses schedules, goals, worktrees, notebooks and its bundled skills,
  and reaches all but its file and shell tools through `tool_search`.
- Cline needs 10,240. It gets a temporary `providers.json` and no background hub, and loses teams
  and `ux_verifier`.

These settings win over your environment, settings files, profiles and `.env`, and the rest of yours
apply. A model named in the agent's arguments is ignored, with a note.

- Claude Code's automatic permission mode is off, since it depends on Anthropic's servers.
- Claude Code and Codex each note that they do not know the model. That is intended: for a name that
  they know, they assume its window and tools.
- aider's `--model-settings-file`, `--model-metadata-file` and `aider/extra_params` are replaced. It
  does not compact in reply to a rejection.
- pi keeps your extensions, instructions and sessions, but is not given your `auth.json` or
  `models.json`. What you change with `/settings` lasts for that run. It runs with `PI_OFFLINE=1`,
  so fetch a missing package first with `pi install`.
- Qwen Code has no other provider, web search, updates or usage statistics. The commands that it
  runs see the run's `OPENAI_*` and `ANTHROPIC_*` address and key, not yours. In a window of over
  33,000 it compacts at least 33,000 tokens below the top, so it is told a window that much above
  cabida's threshold, where that is more than the real one.
- Cline's telemetry is off. `--zen` needs its hub, and is refused. It still asks its maker for
  feature flags, with an id of the machine and nothing of your work. Its `editor` refuses over 6,000
  characters in one call, whatever the cap.

These time limits of the agents are lifted, unless you have set them yourself:

- Claude Code: `API_TIMEOUT_MS`, `API_FORCE_IDLE_TIMEOUT`, `CLAUDE_STREAM_IDLE_TIMEOUT_MS`,
  `CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS`, `CLAUDE_ASYNC_AGENT_STALL_TIMEOUT_MS`.
- Codex: The provider's `stream_idle_timeout_ms`.
- opencode: The provider's `headerTimeout` and `chunkTimeout`.
- aider: `--timeout`.
- pi: `httpIdleTimeoutMs`.
- Qwen Code: `model.generationConfig.timeout`, `QWEN_STREAM_IDLE_TIMEOUT_MS`,
  `QWEN_STREAM_MAX_LIFETIME_MS`, and the limits of its memory agents and its approval classifier.
- Cline: `BUN_CONFIG_HTTP_IDLE_TIMEOUT`.
"""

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
