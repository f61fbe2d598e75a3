"""Two keys on one gateway, and callers that behave badly."""

import json
import socket
import time

import psutil

from tests.support.upstream import completion

SECRETS = {"KEY_A": "secret-a", "KEY_B": "secret-b", "KEY_OPS": "secret-ops"}
A, B, OPS = ({"x_api_key": each} for each in SECRETS.values())


def keys(a=(), b=()):
    return {
        "a": {"key_env": "KEY_A", **dict(a)},
        "b": {"key_env": "KEY_B", **dict(b)},
        "ops": {"key_env": "KEY_OPS", "admin": True},
    }


def plain(upstream, **settings):
    return {"base_url": upstream.url, "model": "gpt-4o", **settings}


def post(served, path, body, key):
    return served.http.post(path, json=body, headers={"x-api-key": key["x_api_key"]})


def hang_up(served, body, key, after):
    """`after` is seconds, or a function that returns when it is time."""
    content = json.dumps(body).encode()
    head = (
        "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n"
        f"x-api-key: {key['x_api_key']}\r\ncontent-length: {len(content)}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", served.port)) as client:
        client.sendall(head.encode() + content)
        after(client) if callable(after) else time.sleep(after)


def workers_of(served):
    children = psutil.Process(served.process.pid).children()
    alive = (each for each in children if each.status() != psutil.STATUS_ZOMBIE)
    return [each for each in alive if "spawn_main" in " ".join(each.cmdline())]


def spent(served, key_name):
    return sum(each.cost_nanos or 0 for each in served.records() if each.key_name == key_name) / 1e9


TEN_CENTS = {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 1000}


def priced(upstream, *names):
    """Deployments on which `TEN_CENTS` both reserves and costs that much."""
    upstream.default = completion(prompt_tokens=8, completion_tokens=1000)
    return {name: plain(upstream, price={"input": 0, "output": 100}) for name in names or "m"}


def add_key(cli, name, *flags):
    """Run `cabida keys add`, and give the header that carries the key."""
    (made,) = cli("keys", "add", name, *flags, "--json").results
    return {"x_api_key": made["key"]}
