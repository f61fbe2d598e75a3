"""What each provider takes of a tool's name and schema, and the one place that adapts them."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from cabida.cache import Cache, fingerprint
from cabida.contracts.subschemas import subschemas
from cabida.core.change import Change, list_names
from cabida.core.conversation import Json, Request
from cabida.engines.quirks import schema_repairs as repairs
from cabida.engines.quirks import schema_structure as structure
from cabida.engines.quirks.schema_repairs import Repair
from cabida.jsonio import dumps, loads
from cabida.wire.aliases import alias_tools
from cabida.wire.derivation import derive
from cabida.wire.tool_fields import copy_definitions, find_definitions, schema_key

MAX_CACHED_BYTES = 2**18
PLAIN_NAME = r"[A-Za-z0-9_-]{1,64}"


class ToolRules(Struct, frozen=True, kw_only=True):
    """The defaults take anything."""

    name: str | None = None
    argument_name: str | None = None
    """A pattern for a tool's name, and one for the properties at its schema's root."""
    root: tuple[Repair, ...] = ()
    nodes: tuple[Repair, ...] = ()
    """What is done to a schema's root, and then to every node of it."""


_DRAFT_2020 = (repairs.number_exclusive_bounds, repairs.prefix_tuples)
_ONE_OBJECT = (structure.flatten_root, structure.type_root)

VALID = ToolRules(nodes=_DRAFT_2020)
USUAL = ToolRules(name=PLAIN_NAME, root=(structure.type_root,), nodes=_DRAFT_2020)
CLAUDE = ToolRules(
    name=r"[A-Za-z0-9_-]{1,128}",
    argument_name=r"[A-Za-z0-9_.-]{1,64}",
    root=_ONE_OBJECT,
    nodes=_DRAFT_2020,
)
GPT = ToolRules(
    name=PLAIN_NAME,
    root=(*_ONE_OBJECT, structure.give_root_properties),
    nodes=(*_DRAFT_2020, repairs.give_arrays_items, repairs.drop_foreign_patterns),
)
GROK = ToolRules(
    name=PLAIN_NAME, root=(structure.define_references, *_ONE_OBJECT), nodes=_DRAFT_2020
)
MISTRAL = ToolRules(
    name=PLAIN_NAME, nodes=(repairs.number_exclusive_bounds, repairs.drop_foreign_patterns)
)
RESOLD_GEMINI = ToolRules(
    name=r"[A-Za-z_][A-Za-z0-9_.:-]{0,63}",
    root=(structure.inline_references, *_ONE_OBJECT),
    nodes=(*_DRAFT_2020, repairs.give_arrays_items),
)
_PLAIN_KEYWORDS = (repairs.use_plain_keywords, repairs.spell_out_booleans)
GEMINI = ToolRules(
    name=RESOLD_GEMINI.name,
    root=RESOLD_GEMINI.root,
    nodes=(repairs.use_plain_keywords, *_DRAFT_2020, *_PLAIN_KEYWORDS, repairs.keep_to_openapi),
)
OLLAMA = ToolRules(root=RESOLD_GEMINI.root, nodes=_PLAIN_KEYWORDS)
"""It drops the keywords that it has no field for, so a model would not see what they hold."""
LLAMA_CPP = ToolRules(
    root=(structure.define_references, structure.flatten_bare_root),
    nodes=(repairs.spell_out_booleans, repairs.fit_grammar),
)
LM_STUDIO = ToolRules(root=(structure.define_references, *GPT.root), nodes=LLAMA_CPP.nodes)
BY_FAMILY = {
    "claude": CLAUDE,
    "gpt": GPT,
    "grok": GROK,
    "google": RESOLD_GEMINI,
    "gemma": ToolRules(nodes=(repairs.word_conditions,)),
    "tekken": MISTRAL,
}
"""What a model needs wherever it is served, by its profile's `tools`."""

_adapted: Cache[tuple[object, ...], bytes] = Cache(256)


def adapt_tools(request: Request, rules: Sequence[ToolRules]) -> Request:
    """Make a request's tools right under all these rules. It comes back itself if they are."""
    request = _adapt_schemas(request, tuple(r for r in rules if r.root or r.nodes))
    names = [rule.name for rule in rules if rule.name]
    return alias_tools(request, names, [r.argument_name for r in rules if r.argument_name])


def adapt_schema(schema: Json, rules: Sequence[ToolRules]) -> Json:
    """The result depends on the schema and the rules alone, so it is the same on every turn."""
    with suppress(RecursionError):
        if _rewrite(schema, rules) != schema:
            # Nodes have moved, so a reference by position may no longer lead where it did.
            adapted = _rewrite(schema, rules, structure.define_references)
            adapted.pop("$schema", None)
            return adapted
    return schema


def _rewrite(schema: Json, rules: Sequence[ToolRules], *first: Repair) -> Json:
    root: Json = loads(dumps(schema))
    for repair in first:
        repair(root)
    for node in subschemas(root):
        repairs.correct_keywords(node)
    for rule in rules:
        for repair in rule.root:
            repair(root)
        for node in subschemas(root):
            # What a reference brought in may have stood where the first walk does not go.
            for repair in (repairs.correct_keywords, *rule.nodes):
                repair(node)
    return root


def _adapt_schemas(request: Request, rules: tuple[ToolRules, ...]) -> Request:
    key = schema_key(request.api)
    schemas = [tool.get(key) for tool in find_definitions(request.body)] if rules else []
    if not (schemas and (changed := _find_changed(schemas, rules, key == "input_schema"))):
        return request
    body = copy_definitions(request.body)
    definitions = list(find_definitions(body))
    for index, schema in changed:
        definitions[index][key] = schema
    edited = [definitions[index] for index, _ in changed]
    names = list_names("tool", [str(tool.get("name")) for tool in edited])
    # A strict tool's calls are then checked here, against the caller's own schema.
    strict = any(tool.get("strict") for tool in edited)
    change = Change("loosened_tools" if strict else "tools", f"adapted the schema of the {names}")
    return derive(request, body, [change])


def _find_changed(
    schemas: list[Json | None], rules: tuple[ToolRules, ...], needed: bool
) -> list[tuple[int, Json]]:
    """Agents send the same tools on every turn, so what was made of a list is remembered."""
    key = (rules, needed, fingerprint(dumps(schemas)))
    if (written := _adapted.get(key)) is None:
        given = ((i, s) for i, s in enumerate(schemas) if isinstance(s, dict) or needed)
        adapted = ((i, s, adapt_schema(s or {}, rules)) for i, s in given)
        written = dumps([(index, new) for index, old, new in adapted if new != old])
        if len(written) <= MAX_CACHED_BYTES:
            _adapted.put(key, written)
    changed: list[tuple[int, Json]] = loads(written)
    return changed
