"""Run cabida as its users do: the CLI in a subprocess, and the gateway on a loopback port."""

import asyncio
import json
import os
import sys
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

import anthropic
import httpx2
import openai
from ruamel.yaml import YAML

from cabida.client.async_client import open_ledger
from cabida.config.loader import load_config
from cabida.server import process
from tests.support.forked_cli import run_forked
from tests.support.processes import answers, free_port, running

CABIDA = [sys.executable, "-m", "cabida"]


def write_config(folder, **keys):
    """Replace `cabida.yaml` in one step, as an editor does."""
    path = Path(folder) / "cabida.yaml"
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False
    yaml.dump(json.loads(json.dumps(keys, default=str)), path.with_suffix(".new"))
    return path.with_suffix(".new").replace(path)


def cli(*arguments, cwd, input=None, env=None):
    environment = os.environ | {"COLUMNS": "110"} | (env or {})
    done = run_forked(list(map(str, arguments)), cwd, input or "", environment)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def ask(content="Hello", **fields):
    return {"messages": [{"role": "user", "content": content}], **fields}


class Gateway:
    def __init__(self, port, config, process=None):
        self.port, self.config, self.process = port, config, process
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx2.Client(base_url=self.url, timeout=120, trust_env=False)

    def chat(self, body, **headers):
        """Keywords become headers, with hyphens for underscores."""
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.http.post("/v1/chat/completions", content=json.dumps(body), headers=named)

    def openai(self, key="unused"):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key)

    def anthropic(self, key="unused"):
        return anthropic.Anthropic(base_url=self.url, api_key=key)

    def records(self, limit=10_000):
        """The ledger, oldest first."""
        ledger = open_ledger(load_config(self.config))
        try:
            return ledger.newest(limit=limit)[::-1]
        finally:
            ledger.database.close()


@contextmanager
def gateway_process(folder, *flags, env=None, command=CABIDA, **config):
    """`cabida serve` itself, for signals, workers and replicas."""
    path = write_config(folder, **config)
    port = free_port()
    serve = [*command, "serve", "--port", str(port), *map(str, flags)]
    ready = answers(f"http://127.0.0.1:{port}/health")
    with running(serve, ready, cwd=folder, env=os.environ | (env or {})) as child:
        served = Gateway(port, path, child)
        with served.http:
            yield served
        assert "Traceback" not in child.output(), child.output()


@contextmanager
def gateway(folder, **config):
    """The real server on a thread of this process, which starts much sooner than a new one."""
    path, started = write_config(folder, **config), Future()
    listener = process.listen("127.0.0.1", 0)

    async def main():
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        try:
            await process.serve(
                process.Launch(path, "127.0.0.1"),
                listener,
                lambda: started.set_result(lambda: loop.call_soon_threadsafe(stop.set)),
                stop,
            )
        except Exception as error:
            started.set_exception(error)

    thread = threading.Thread(target=process.run_loop, args=[main()], daemon=True)
    thread.start()
    with listener:
        stop = started.result(120)
        served = Gateway(listener.getsockname()[1], path)
        try:
            yield served
        finally:
            served.http.close()
            stop()
            thread.join()


def events(response):
    """The JSON events of a streamed reply."""
    lines = (line for line in response.text.splitlines() if line.startswith("data: {"))
    return [json.loads(line[6:]) for line in lines]
