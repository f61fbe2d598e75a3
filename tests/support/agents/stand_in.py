"""Stands in for an agent: says how it was started, then obeys one line of input at a time.

    ask MODEL [WORDS]   send a Messages request, and print the status and the reply's headers
    exit STATUS
    kill SIGNAL         send it to itself alone

It prints the name of every signal that it catches.
"""

import http.client
import json
import os
import signal
import sys
from pathlib import Path


def say(value):
    os.write(1, f"{json.dumps(value)}\n".encode())


def ask(model, words="1"):
    connection = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].partition("//")[2])
    turns = [("user", "Begin."), ("assistant", "word " * int(words)), ("user", "Go on.")]
    messages = [{"role": role, "content": content} for role, content in turns]
    body = json.dumps({"model": model, "max_tokens": 100, "messages": messages})
    key = {"x-api-key": os.environ["ANTHROPIC_AUTH_TOKEN"]}
    connection.request("POST", "/v1/messages", body, key)
    reply = connection.getresponse()
    say({"status": reply.status, **dict(reply.getheaders())})


def main():
    for caught in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(caught) != signal.SIG_IGN:
            signal.signal(caught, lambda number, _: say(signal.Signals(number).name))
    files = [Path(each) for each in sys.argv[1:] if each.endswith("settings.json")]
    settings = [(json.loads(each.read_text()), each.stat().st_mode & 0o777) for each in files]
    say({"arguments": sys.argv[1:], "env": dict(os.environ), "settings": settings})
    for line in iter(sys.stdin.readline, ""):
        match line.split():
            case ["ask", *rest]:
                ask(*rest)
            case ["exit", status]:
                sys.exit(int(status))
            case ["kill", name]:
                os.kill(os.getpid(), getattr(signal, name))
            case _:
                say(line.strip())


if __name__ == "__main__":
    main()
