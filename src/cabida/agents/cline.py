"""Launch Cline. Its providers are in a file of their own, and a variable says where that is."""

import tempfile
from datetime import UTC, datetime

from cabida.agents.agent import Agent, Invocation, Session
from cabida.agents.overrides import Arguments

PROVIDER = "cabida"


def invoke(session: Session) -> Invocation:
    arguments = Arguments(session.arguments)
    sizes = session.sizes
    ignored = arguments.drop("--provider", "-P", "--model", "-m", "--key", "-k")
    settings = {
        "provider": PROVIDER,
        "model": session.model,
        "baseUrl": f"{session.address}/v1",
        "apiKey": session.key,
    }
    entry = {"settings": settings, "updatedAt": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"}
    providers = {"version": 1, "lastUsedProvider": PROVIDER, "providers": {PROVIDER: entry}}
    limits = {
        "contextWindow": sizes.window,
        # It compacts at nine tenths of this, and counts the results that it is about to send.
        "maxInputTokens": min(sizes.input_limit, sizes.compact_at + sizes.largest_result),
        "maxTokens": sizes.answer_cap,
    }
    provider = {"name": PROVIDER, "baseUrl": settings["baseUrl"]}
    models = {PROVIDER: {"provider": provider, "models": {session.model: limits}}}
    session.write("models.json", {"version": 1, "providers": models})
    providers_file = session.write("providers.json", providers)
    variables = {
        "CLINE_PROVIDER_SETTINGS_PATH": str(providers_file),
        "CLINE_PROVIDER": PROVIDER,
        "CLINE_MODEL": session.model,
        # Its shared background server would not have our provider, and would outlive the gateway.
        "CLINE_SESSION_BACKEND_MODE": "local",
        # Its terminal interface ignores that. Given no place to record one, it starts none.
        "CLINE_HUB_DISCOVERY_PATH": str(providers_file / "hub.json"),
        "CLINE_TELEMETRY_DISABLED": "1",
        "CLINE_SANDBOX": "",
    }
    # Its sandbox, which `--data-dir` turns on too, would take the providers from that folder.
    if session.environment.get("CLINE_SANDBOX", "").strip() == "1":
        usual = f"{tempfile.gettempdir()}/cline-sandbox"
        variables["CLINE_DATA_DIR"] = session.environment.get("CLINE_SANDBOX_DATA_DIR") or usual
    if folders := arguments.take("--data-dir"):
        variables["CLINE_DATA_DIR"] = folders[-1]
    return Invocation(
        arguments=arguments.rest,
        environment=variables,
        defaults={"BUN_CONFIG_HTTP_IDLE_TIMEOUT": "0", "CLINE_NO_AUTO_UPDATE": "1"},
        taken_away=["teams", "its check of web pages"] if sizes.small else (),
        ignored=ignored,
    )


AGENT = Agent(
    command="cline",
    title="Cline",
    install="npm install -g cline",
    fixed_prompt=3_200,
    spare_tools=("team_*", "ux_verifier"),
    invoke=invoke,
)
