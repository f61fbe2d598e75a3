"""Tools as real programs define them: MCP servers, Zod, pydantic and OpenAPI documents."""

import json
import os
import subprocess
import tempfile
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import Annotated, Literal

from pydantic import BaseModel, Field, HttpUrl, TypeAdapter

from tests.support.processes import free_port
from tests.support.programs import npm_package

MCP_SERVERS = {
    "mcp-server-filesystem": ("@modelcontextprotocol/server-filesystem", "2026.8.31"),
    "notion-mcp-server": ("@notionhq/notion-mcp-server", "2.5.2"),
    "playwright-mcp": ("@playwright/mcp", "0.0.86"),
    "firecrawl-mcp": ("firecrawl-mcp", "3.26.0"),
}
_ZOD = r"""
const { z } = require("zod");
const Tree = z.object({ name: z.string(), get children() { return z.array(Tree).optional() } });
const schemas = {
  union: z.discriminatedUnion("action", [
    z.object({ action: z.literal("open"), url: z.url(), wait: z.number().positive().optional() }),
    z.object({ action: z.literal("click"), at: z.tuple([z.number(), z.number()]) }),
  ]),
  both: z.intersection(z.object({ a: z.email() }), z.object({ b: z.uuid().nullable() })),
  tree: Tree,
  forest: z.object({ trees: z.array(Tree), tags: z.record(z.string(), z.any()) }),
  values: z.object({
    any: z.array(z.any()), emoji: z.emoji(), when: z.iso.datetime(), level: z.literal([1, 2, 3]),
    rest: z.tuple([z.string()], z.number()), text: z.string().max(10000).startsWith("a"),
    never: z.never().optional(), flag: z.literal(true),
  }),
};
console.log(JSON.stringify(Object.fromEntries(Object.entries(schemas).flatMap(([name, schema]) =>
  ["draft-2020-12", "draft-7", "draft-4", "openapi-3.0"].map((target) =>
    [`${name}.${target}`, z.toJSONSchema(schema, { target })])))));
"""


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, Field(gt=0, le=9)]


class Dog(BaseModel):
    kind: Literal["dog"]
    friends: list["Dog"] = []


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


class Visit(BaseModel):
    pet: Pet
    place: tuple[float, float]
    fee: Decimal
    when: datetime | None = None
    photo: HttpUrl | None = None
    notes: list = []
    tags: set[str] = set()
    doses: dict[str, int] = {}


def holding(**properties):
    return {"type": "object", "properties": properties}


TEXT = {"type": "string"}
PYDANTIC = {
    name: TypeAdapter(kind).json_schema()
    for name, kind in {"visit": Visit, "pet": Pet, "dog": Dog}.items()
}
OPENAPI = {
    "GET /pets/{id}": holding(
        **{"$filter": TEXT, "page[size]": {"type": "integer", "format": "int32"}},
        weight={"type": "number", "minimum": 0, "exclusiveMinimum": True, "nullable": True},
        photo={"type": "file", "required": True},
        owner={"$ref": "#/components/schemas/Owner"},
    ),
    "2fa.verify": {"allOf": [holding(code=TEXT) | {"required": ["code"]}, holding(user=TEXT)]},
    "either": holding(id=TEXT, slug=TEXT)
    | {"oneOf": [{"required": ["id"]}, {"required": ["slug"]}]},
    "by_position": {
        "anyOf": [holding(a=holding(x=TEXT)), holding(b={"$ref": "#/anyOf/0/properties/a"})]
    },
    "loose": holding(
        list={"type": "array"},
        pair={"type": "array", "items": [TEXT, TEXT], "additionalItems": False},
        several={"type": ["array", "string", "null"]},
        anything=True,
        shorthand="string",
        upper={"type": "STRING", "description": None, "maxLength": "5"},
    ),
    "mcp__" + "a_long_server_name_" * 3 + "_list_all": {"type": "object"},
    "búsqueda": {},
}
WRITTEN = PYDANTIC | OPENAPI


@cache
def zod_schemas():
    modules = npm_package("zod", "4.6.7")
    return json.loads(subprocess.check_output(["node", "-e", _ZOD], cwd=modules.parent))


@cache
def mcp_schemas(server):
    """Start a server on its standard streams, with no way out, and ask only for its list."""
    program = npm_package(*MCP_SERVERS[server]) / ".bin" / server
    closed = f"http://127.0.0.1:{free_port()}"
    addresses = dict.fromkeys(
        ("HTTP_PROXY", "HTTPS_PROXY", "FIRECRAWL_API_URL", "BASE_URL"), closed
    )
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    with tempfile.TemporaryDirectory() as home:
        env = addresses | {"PATH": os.environ["PATH"], "HOME": home, "DO_NOT_TRACK": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([program], cwd=home, env=env, text=True, **pipes) as process:
            try:
                _ask(process, "initialize", id=1, params=hello)
                _ask(process, "notifications/initialized")
                listed = _ask(process, "tools/list", id=2)["tools"]
            finally:
                process.kill()
    return {f"mcp__{server}__{tool['name']}": tool["inputSchema"] for tool in listed}


def real_schemas():
    return zod_schemas() | {n: s for server in MCP_SERVERS for n, s in mcp_schemas(server).items()}


def define(api, name, schema, **more):
    if api == "messages":
        return {"name": name, "input_schema": schema, **more}
    function = {"name": name, "description": "Does it.", "parameters": schema, **more}
    return {"type": "function"} | ({"function": function} if api == "chat" else function)


def define_all(api, schemas):
    return [define(api, *each) for each in schemas.items()]


def _ask(process, method, **fields):
    print(
        json.dumps({"jsonrpc": "2.0", "method": method, **fields}), file=process.stdin, flush=True
    )
    replies = (json.loads(line) for line in process.stdout if line.startswith("{"))
    return "id" in fields and next(r["result"] for r in replies if "result" in r)
