"""Launch aider. A `.env` file beats the environment, so each call's parameters hold the address."""

from contextlib import suppress
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from cabida.agents.agent import PATIENCE_MS, Agent, Invocation, Session
from cabida.agents.overrides import Arguments


def invoke(session: Session) -> Invocation:
    model = f"openai/{session.model}"
    base_url = f"{session.address}/v1"
    sizes = session.sizes
    limits = {"max_input_tokens": sizes.input_limit, "max_output_tokens": sizes.answer_cap}
    parameters = {"api_base": base_url, "base_url": base_url, "api_key": session.key}
    # This name stands for every model, and outranks a model's own parameters.
    settings = [{"name": "aider/extra_params", "extra_params": parameters}]
    options = {
        "--model": model,
        "--weak-model": model,
        "--editor-model": model,
        "--model-metadata-file": session.write("models.json", {model: limits | {"mode": "chat"}}),
        "--model-settings-file": session.write("settings.yml", settings),
    }
    arguments = Arguments(session.arguments)
    ignored = arguments.drop(*options)
    return Invocation(
        arguments=[*(f"{name}={value}" for name, value in options.items()), *arguments.rest],
        environment={"OPENAI_API_BASE": base_url, "OPENAI_API_KEY": session.key},
        defaults={}
        if _configures_timeout(session)
        else {"AIDER_TIMEOUT": f"{PATIENCE_MS // 1000}"},
        ignored=ignored,
    )


def _configures_timeout(session: Session) -> bool:
    """Does a configuration file set it? Our variable beats that, though not `.env` or a flag."""
    folders = (Path.home(), Path.cwd(), *Path.cwd().parents)
    named = Arguments(session.arguments).take("--config", "-c")
    for path in (*map(Path, named), *(folder / ".aider.conf.yml" for folder in folders)):
        with suppress(OSError, TypeError, YAMLError):
            if "timeout" in (YAML(typ="safe").load(path) or ()):
                return True
    return False


AGENT = Agent(
    command="aider",
    title="aider",
    install="uv tool install --python 3.12 aider-chat",
    fixed_prompt=700,
    needs_tools=False,
    invoke=invoke,
)
