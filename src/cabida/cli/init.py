"""`cabida init`.

`--from-litellm` reads no variable, and copies no key that the file spells out. It converts these
settings, and lists the others with the reason:

- Models of one `model_name`, `order`, `fallbacks`, `context_window_fallbacks`: A route. Replicas
  share the work, and fallbacks follow in order.
- `rpm`, `tpm`, `max_parallel_requests`: Limits, even where they were only weights.
- `temperature`, `reasoning_effort`, `extra_body` and the like: The route's `defaults`.
- `base_model`: That model's window and price, written out.
- `timeout`, costs per token, `model_group_alias`, `master_key`: `idle_timeout`, `price`, `aliases`,
  an admin key.
"""

from __future__ import annotations

import asyncio
import io
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cabida.cli.common import JsonOption, print_json, sanitise, say
from cabida.core.errors import ConfigError

if TYPE_CHECKING:
    from cabida.fleet.deployment import Deployment

app = typer.Typer()

_HEAD = """\
# cabida's configuration. Paths are relative to this file, and a running gateway follows edits.
# `cabida doctor` checks it; `cabida models` shows the windows in force.
version: 1

# Sizes, verdicts and timings, with no prompt text. Or postgresql://USER@HOST/DATABASE.
ledger: sqlite:///cabida.db

"""
_SETTINGS = """\
    # real_context_window: 4096   # where answers are still good; `cabida probe` measures it
    # reserved_output: 1024       # kept for the answer; tokens, or a share of the input like 20%
    # margin: 256
    # idle_timeout: 900           # seconds without progress
"""
_PLACEHOLDER = """\
  # No server was named. Edit this, or delete the file and run `cabida init --upstream URL`.
  local:
    engine: llama.cpp             # or vllm, ollama, lmstudio, openai, anthropic, generic, ...
    base_url: http://127.0.0.1:8080/v1
"""
_TAIL = """
# A hosted model needs only its name. Its key is read from a variable, here OPENAI_API_KEY.
#   hosted: {{engine: openai, model: gpt-4o}}

# A route picks among deployments: the cheapest that fits, the largest, or by priority.
# routes:
#   auto: {{deployments: [{names}], strategy: cheapest}}
"""


@app.command()
def init(
    upstream: Annotated[
        str | None, typer.Option(help="A running server to learn the deployments from.")
    ] = None,
    config: Annotated[Path, typer.Option("--config", "-c", help="The file to write.")] = Path(
        "cabida.yaml"
    ),
    from_litellm: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A LiteLLM proxy's file to convert.")
    ] = None,
    engine: Annotated[
        str | None, typer.Option(help="With --model: openai, anthropic, ollama, ...")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The one model to use, of --engine.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a first, commented cabida.yaml. An existing file is never overwritten."""
    if sum(map(bool, (upstream, from_litellm, engine))) > 1 or bool(engine) != bool(model):
        raise ConfigError("Give only one of --upstream, --from-litellm, and --engine with --model.")
    report: dict[str, Any]
    if from_litellm:
        text, report = _convert_litellm(from_litellm)
    else:
        local = {"local": _PLACEHOLDER + _SETTINGS}
        entries = asyncio.run(_discover_entries(upstream)) if upstream else local
        entries = _name_model(engine, model) if engine and model else entries
        text = _HEAD + "deployments:\n" + "\n".join(entries.values())
        text += _TAIL.format(names=", ".join(entries))
        report = {"deployments": list(entries)}
    try:
        with config.open("x", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except FileExistsError:
        # A new file would lose all else that this one holds, such as a seller's own contract.
        cure = "Edit `engine` and `model` in it to change the model" if engine else "Move it"
        raise ConfigError(
            f"{config} already exists. {cure}, or name another with --config."
        ) from None
    except OSError as error:
        raise ConfigError(f"Cannot write {config}: {error.strerror}.") from None
    if as_json:
        print_json({"path": str(config), **report})
        return
    for line in _list_left_out(report.get("not_carried_over", [])):
        say(line)
    if variables := report.get("variables"):
        say(f"It reads these variables: {', '.join(variables)}.")
    say(f"Wrote {config}. Next: `cabida doctor`, then `cabida serve`.")


def _name_model(engine: str, model: str) -> dict[str, str]:
    from cabida.config.loader import parse_config

    parse_config({"deployments": {"main": {"engine": engine, "model": model}}}, None)
    lines = f"    engine: {_to_yaml(engine)}\n    model: {_to_yaml(model)}\n"
    return {"main": f"  main:\n{lines}{_SETTINGS}"}


def _convert_litellm(path: Path) -> tuple[str, dict[str, Any]]:
    from ruamel.yaml import YAML

    from cabida.config.litellm.conversion import convert
    from cabida.config.variables import REFERENCE

    document, left_out = convert(path)
    yaml, written = YAML(), io.StringIO()
    yaml.width = 1000
    yaml.indent(sequence=4, offset=2)
    yaml.dump(document, written)
    body = written.getvalue()
    variables = {found[2] for found in REFERENCE.finditer(body)}
    variables.update(re.findall(r"key_env: (\w+)$", body, re.M))
    comments = "".join(f"# {line}\n" for line in _list_left_out(left_out))
    report = {name: list(document.get(name, ())) for name in ("deployments", "routes")}
    report |= {"variables": sorted(variables), "not_carried_over": left_out}
    return f"{_HEAD}{body}\n{comments}", report


def _list_left_out(left_out: list[dict[str, str]]) -> list[str]:
    lines = (" ".join(f"{note['setting']}: {note['reason']}.".split()) for note in left_out)
    listed = [f"  {sanitise(line)}" for line in lines]
    return ["Not carried over:", *listed] if listed else []


async def _discover_entries(upstream: str) -> dict[str, str]:
    from cabida.client.async_client import discover, open_pipeline, with_deployments
    from cabida.config.loader import parse_config

    config = with_deployments(parse_config({}, None), await discover(upstream))
    async with open_pipeline(config) as pipeline:
        deployments = list(pipeline.fleet.deployments.values())
        if len(deployments) == 1:
            await deployments[0].refresh()
            return {"local": _format_entry("local", deployments[0])}
        return {
            _to_yaml(deployment.name): _format_entry(_to_yaml(deployment.name), deployment)
            for deployment in deployments
        }


def _to_yaml(text: str) -> str:
    """Write a server's text as a YAML scalar, quoted unless it is plainly safe."""
    safe = re.fullmatch(r"[A-Za-z][\w./:-]*[\w/]", text, re.ASCII)
    return text if safe and text.lower() not in ("true", "false", "null") else json.dumps(text)


def _format_entry(name: str, deployment: Deployment) -> str:
    settings = deployment.settings
    window = deployment.snapshot.facts.served_window
    model = deployment.snapshot.model
    lines = [
        f"engine: {settings.engine}",
        f"base_url: {_to_yaml(settings.base_url or '')}",
        f"model: {_to_yaml(model)}",
        *([f"api_key_env: {settings.api_key_env}"] if settings.api_key_env else []),
    ]
    if window:
        lines.append(
            "# The server is asked for its window. State it to count with the server down."
        )
    else:
        lines.append("# State the window if the server does not tell it, or run `cabida probe`.")
    lines.append(f"# served_context_window: {window or 8192}")
    if deployment.engine.takes_tokenizer:
        hub_name = model if "/" in model.strip("/") else "ORGANISATION/MODEL"
        lines.append("# With its tokenizer (a hub name or folder), counts are made here, exactly.")
        lines.append(f"# tokenizer: {_to_yaml(hub_name)}")
    return f"  {name}:\n" + "".join(f"    {line}\n" for line in lines) + _SETTINGS
