"""Serve recorded provider replies behind a real gateway, and fetch them with the official SDKs."""

import gzip
import json
import sqlite3
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import httpx2
import openai

from tests.support.gateway import gateway_process
from tests.support.needs import recordings
from tests.support.replay_answers import assemble

PATHS = {
    "chat": "/chat/completions",
    "messages": "/messages",
    "responses": "/responses",
    "embeddings": "/embeddings",
}
ENGINES = {
    "api.anthropic.com": "anthropic",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral",
    "api.openai.com": "openai",
    "bedrock-mantle.us-east-1.api.aws": "bedrock",
    "localhost:11434": "ollama",
    "openrouter.ai": "openrouter",
    "pydantic-ai-realtime-dev.openai.azure.com": "azure",
}
WINDOW = 2_000_000


@dataclass(frozen=True, kw_only=True)
class Recording:
    number: int
    name: str
    host: str
    api: str
    request: dict
    headers: dict
    status: int
    type: str
    body: str

    @property
    def engine(self):
        return ENGINES.get(self.host, "generic")

    @property
    def streams(self):
        return self.type.startswith("text/event-stream")

    @cached_property
    def reply(self):
        return assemble(self.api, self.body) if self.streams else json.loads(self.body)

    def route(self, check_tools=False):
        return f"{'checked' if check_tools else 'plain'}-{self.number}"


@dataclass(frozen=True, kw_only=True)
class Fetched:
    response: httpx2.Response
    assembled: dict | None
    """What the SDK made of the response, unless it raised `error`."""
    error: Exception | None
    upstream_requests: list
    ledger_row: dict
    """Its row of `requests`, and what it added to `totals` as `total_input` and `total_output`."""


@cache
def load_recordings():
    with gzip.open(recordings("recordings") / "exchanges.jsonl.gz", "rt", encoding="utf-8") as rows:
        return [Recording(number=number, **json.loads(row)) for number, row in enumerate(rows)]


class _Provider(BaseHTTPRequestHandler):
    """Gives the server's present recording, and has no listings or counting routes."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._send(404, "application/json", "{}")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        recording = self.server.recording
        if recording and self.path.partition("?")[0].endswith(PATHS[recording.api]):
            self.server.requests.append((self.headers, json.loads(body)))
            self._send(recording.status, recording.type, recording.body)
        else:
            self.do_GET()

    def _send(self, status, content_type, text):
        body = text.encode()
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Replayer:
    def __init__(self, url, provider, http, ledger):
        self._provider = provider
        self._ledger = ledger
        self._response = None
        http.event_hooks = {"response": [self._keep_response]}
        settings = {"api_key": "unused", "max_retries": 0, "http_client": http}
        self._openai = openai.OpenAI(base_url=f"{url}/v1", **settings)
        self._anthropic = anthropic.Anthropic(base_url=url, **settings)

    def fetch(self, recording, api, body, headers):
        """Send `body` in the protocol `api`, while the provider answers with `recording`."""
        self._provider.recording = recording
        self._provider.requests = []
        self._response = None
        input_before, output_before = self._totals(recording)
        assembled = None
        error = None
        try:
            assembled = self._ask(api, body, headers).to_dict(warnings=False)
        except Exception as raised:  # An SDK's accumulator may raise anything.
            if self._response is None:
                raise
            error = raised
        request_id = self._response.headers["x-cabida-request-id"]
        (row,) = self._ledger.execute("SELECT * FROM requests WHERE id = ?", [request_id])
        input_after, output_after = self._totals(recording)
        added = {
            "total_input": input_after - input_before,
            "total_output": output_after - output_before,
        }
        return Fetched(
            response=self._response,
            assembled=assembled,
            error=error,
            upstream_requests=self._provider.requests,
            ledger_row=dict(row) | added,
        )

    def _totals(self, recording):
        query = "SELECT total(input_tokens), total(output_tokens) FROM totals WHERE deployment = ?"
        return self._ledger.execute(query, [recording.route()]).fetchone()

    def _keep_response(self, response):
        response.read()
        self._response = response

    def _ask(self, api, body, headers):
        # `extra_body` replaces the arguments, so the SDK sends the recorded JSON as it is.
        sent = {"model": body["model"], "extra_body": body, "extra_headers": headers}
        if api == "embeddings":
            return self._openai.embeddings.create(input="", encoding_format="base64", **sent)
        if api == "chat":
            resource = self._openai.chat.completions
            final = "get_final_completion"
            sent |= {"messages": []}
        elif api == "responses":
            resource = self._openai.responses
            final = "get_final_response"
            sent |= {"input": ""}
        else:
            client = self._anthropic.beta if "anthropic-beta" in headers else self._anthropic
            resource = client.messages
            final = "get_final_message"
            sent |= {"messages": [], "max_tokens": 1}
        if not body.get("stream"):
            return resource.create(**sent)
        with resource.stream(**sent) as stream:
            return getattr(stream, final)()


def _deployment(recording, port):
    deployment = {
        "engine": recording.engine,
        "base_url": f"http://127.0.0.1:{port}/v1",
        "model": recording.request["model"],
        "api_key_env": "REPLAY_KEY",
        "served_context_window": WINDOW,
    }
    return deployment if recording.api == "embeddings" else deployment | {"api": recording.api}


@contextmanager
def replaying(folder):
    """One provider and one gateway for every recording."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Provider) as provider:
        provider.recording = None
        threading.Thread(target=provider.serve_forever, args=[0.01], daemon=True).start()
        # A deployment to each, so that one's cooldown or learned limit cannot affect another.
        deployments = {
            recording.route(): _deployment(recording, provider.server_port)
            for recording in load_recordings()
        }
        routes = {
            recording.route(True): {"deployments": [recording.route()], "check_tools": True}
            for recording in load_recordings()
        }
        config = {"deployments": deployments, "routes": routes, "catalogue": False}
        try:
            with (
                gateway_process(folder, env={"REPLAY_KEY": "stand-in"}, **config) as gateway,
                httpx2.Client(trust_env=False, timeout=60) as http,
                closing(sqlite3.connect(folder / "cabida.db")) as ledger,
            ):
                ledger.row_factory = sqlite3.Row
                yield Replayer(gateway.url, provider, http, ledger)
        finally:
            provider.shutdown()
