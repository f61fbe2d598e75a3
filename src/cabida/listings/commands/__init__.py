"""The commands that this package adds to `cabida`. Each is the module of its name."""

COMMANDS = {"draft": "Generate under a contract, from images or a prompt."}
