"""Start a real model behind the gateway, and play an agent whose conversation outgrows it.

The turn that is rejected is then sent again, with `fit` on.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import openai

from tests.support.models import model_server
from tests.support.processes import accepts, answers, eventually, free_port, running
from tools.environment import ROOT

WINDOW = 2048
CONFIG = """\
ledger: sqlite:///cabida.db
deployments:
  local:
    engine: llama.cpp
    base_url: http://127.0.0.1:{port}/v1
    model: {model}
    tokenizer: {model}
    reserved_output: 256
"""
VISION = """\
  vision:
    engine: llama.cpp
    base_url: http://127.0.0.1:{port}/v1
    model: {model}
    reserved_output: 700
    image_tokens: 160
drafts:
  model: vision
  max_output_tokens: 500
"""
FIT = """\
routes:
  local: {deployments: [local], fit: true}
"""


def _log(lines: int) -> str:
    return "\n".join(
        f"step {number}: compiling module orders/part_{number}.py ... ok" for number in range(lines)
    )


# The model is too small to call tools by itself, so the agent's calls are played for it.
TURNS = [
    (None, "In one sentence, what is a unit test?"),
    (("list_files", "README.md\norders.py\ntest_orders.py"), "What is a README file for?"),
    (("read_log", _log(12) + "\nbuild passed"), "What does a compiler do?"),
    (("read_log", _log(28) + "\nbuild passed"), "What is a nightly build?"),
    (("read_log", _log(90) + "\nerror: disk full"), "Why did the release build fail?"),
]


def send(client: openai.OpenAI, messages: list[dict]) -> str:
    reply = client.chat.completions.with_raw_response.create(
        model="local", messages=messages, temperature=0, max_tokens=48, stop=["."]
    )
    answer, headers = reply.parse(), reply.headers
    if changes := headers.get("x-cabida-changes"):
        print(f"    cabida {changes}")
    text = answer.choices[0].message.content
    print(f"    model: {' '.join(text.split())}")
    print(
        f"    counted {headers['x-cabida-input-tokens']} of {headers['x-cabida-input-limit']} "
        f"tokens; llama.cpp reported {answer.usage.prompt_tokens}",
        flush=True,
    )
    return text


def play(client: openai.OpenAI) -> tuple[str, list[dict]]:
    """Talk until the gateway rejects a turn, and return that request's id and messages."""
    messages = [{"role": "system", "content": "You are a helpful assistant."}]
    for number, (tool, question) in enumerate(TURNS, 1):
        print(f"\nTurn {number}")
        if tool:
            name, result = tool
            function = {"name": name, "arguments": json.dumps({})}
            call = {"id": f"call_{number}", "type": "function", "function": function}
            messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
            print(f"    {name} returned {len(result.splitlines())} lines")
        messages.append({"role": "user", "content": question})
        print(f"    user: {question}")
        try:
            messages.append({"role": "assistant", "content": send(client, messages)})
        except openai.BadRequestError as error:
            print(f"    400 {error.code}, and the model was never called:")
            print(f"    {error.body['message']}\n", flush=True)
            return error.response.headers["x-cabida-request-id"], messages
    raise SystemExit("The conversation never outgrew the window.")


def _model(stack: ExitStack, kind: str, window: int, template: str) -> str:
    port = free_port()
    command = model_server.command(kind, port, "--ctx-size", str(window), "--parallel", "1")
    print(f"Starting {model_server.MODELS[kind]} on llama.cpp", flush=True)
    stack.enter_context(running(command, answers(f"http://127.0.0.1:{port}/health")))
    return template.format(port=port, model=model_server.MODELS[kind])


def _port(wanted: int) -> int:
    with suppress(OSError):
        accepts(wanted)()
        return free_port()
    return wanted or free_port()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python tools/demo.py", description=__doc__)
    parser.add_argument("--port", type=int, default=4141, help="the gateway's port, if it is free")
    parser.add_argument("--vision", action="store_true", help="add SmolVLM, for the drafts page")
    parser.add_argument("--exit", action="store_true", help="stop after the conversation")
    parser.add_argument("--folder", type=Path, default=ROOT / ".demo", help="for its ledger")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    options.folder.mkdir(exist_ok=True)
    config, port = options.folder / "cabida.yaml", _port(options.port)
    cabida, address = [sys.executable, "-m", "cabida"], f"http://127.0.0.1:{port}"
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        text = _model(stack, "chat", WINDOW, CONFIG)
        config.write_text(text + (_model(stack, "vision", 4096, VISION) if options.vision else ""))
        serve = [*cabida, "serve", "--config", str(config), "--port", str(port)]
        gateway = stack.enter_context(running(serve, answers(f"{address}/health")))
        client = openai.OpenAI(base_url=f"{address}/v1", api_key="unused")
        rejected, messages = play(client)
        print(f"$ cabida why {rejected}", flush=True)
        subprocess.run([*cabida, "why", rejected, "--config", config], check=True)
        config.write_text(config.read_text() + FIT)
        eventually(lambda: "The configuration was reloaded" in gateway.output())
        print(f"\nTurn {len(TURNS)} again, with fit: true added to the configuration")
        send(client, messages)
        if not options.exit:
            print(f"\nThe gateway is at {address}/v1 (model: local), and its console at {address}/")
            print(f"For the CLI: .venv/bin/cabida log --config {os.path.relpath(config)}")
            print("Press Ctrl-C to stop.", flush=True)
        while not options.exit and gateway.poll() is None:
            time.sleep(0.5)


if __name__ == "__main__":
    main()
