"""Launch aider. A `.env` file beats the environment, so each call's parameters hold the address."""

from cabida.agents.agent import Agent, Invocation, Session
from cabida.agents.overrides import Arguments


def invoke(session: Session) -> Invocation:
    model = f"openai/{session.model}"
    base_url = f"{session.address}/v1"
    sizes = session.sizes
    limits = {"max_input_tokens": sizes.input_limit, "max_output_tokens": sizes.output_cap}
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
        ignored=ignored,
    )


AGENT = Agent(
    command="aider",
    title="aider",
    install="uv tool install --python 3.12 aider-chat",
    fixed_prompt=700,
    needs_tools=False,
    invoke=invoke,
)
