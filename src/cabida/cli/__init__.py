"""The command line. Each command is the module of its name."""

from cabida.extension import load_extension

EXTENSION = load_extension("commands")
COMMANDS: dict[str, str] = {
    "count": "Count a request by component and judge it against the limit.",
    "route": "Show every candidate's verdict and the choice, without sending.",
    "serve": "Run the gateway and its console.",
    "run": "Run a coding agent on your own models.",
    "check": "Validate an output against a contract. No model is called.",
    **EXTENSION.COMMANDS,
    "rules": "Copy a contract, see its age, and re-verify it against its sources.",
    "probe": "Measure a deployment's served and real windows.",
    "models": "Show each deployment's windows and price, with their sources.",
    "keys": "Add, list, update, rotate and revoke the gateway's keys.",
    "spend": "Show a month's spend by key, team, user, tag or deployment.",
    "ledger": "Back the ledger up.",
    "log": "List or export the requests in the ledger.",
    "why": "Explain one request, or a conversation's growth.",
    "replay": "Send a captured request again.",
    "init": "Write a first cabida.yaml.",
    "doctor": "Check the set-up and name each fix.",
}
