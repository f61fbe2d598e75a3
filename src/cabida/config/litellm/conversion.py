"""A whole LiteLLM file: its groups of models, their fallbacks, and its master key."""

from collections import defaultdict
from contextlib import suppress
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter
from itertools import chain, count, pairwise
from pathlib import Path
from typing import Any

from cabida.config.deployment_settings import DeploymentSettings
from cabida.config.litellm.models import Model, Unconvertible, Wildcard, convert_model
from cabida.config.litellm.notes import Notes, as_list, as_mapping
from cabida.config.loader import ValueReader, parse_yaml, read_text
from cabida.core.conversation import Json
from cabida.core.errors import ConfigError

Groups = dict[str, list[Model]]
"""The models that share each name."""
_SECTIONS = ("litellm_settings", "router_settings", "general_settings")


def convert(path: Path) -> tuple[Json, list[Json]]:
    """Give cabida's configuration, and each setting that is not in it, with the reason."""
    notes, document = Notes(), _read_document(path)
    sections = {name: as_mapping(document.pop(name, None), name) for name in _SECTIONS}

    def take(*names: str) -> list[tuple[str, Any]]:
        """LiteLLM takes many settings in more than one section."""
        found = ((section, name) for section in _SECTIONS for name in names)
        return [(f"{s}.{name}", sections[s].pop(name)) for s, name in found if name in sections[s]]

    groups, has_wildcards = _read_groups(document, notes)
    if not (groups or has_wildcards):
        why = "".join(f"\n{note['setting']}: {note['reason']}." for note in notes.left_out)
        raise ConfigError(f"{path} has no model under `model_list` that cabida can serve.{why}")
    for setting, value in reversed(take("request_timeout", "timeout")):
        if seconds := notes.validate(DeploymentSettings, "idle_timeout", value, setting):
            for model in chain(*groups.values()):
                model.deployment.setdefault("idle_timeout", seconds)
    fallbacks = take("fallbacks", "context_window_fallbacks")
    fallbacks += [(setting, [{"*": names}]) for setting, names in take("default_fallbacks")]
    config = _build_routes(groups, _read_chains(groups, fallbacks, notes), notes)
    # Beside named models it would open every other provider whose key is set.
    config["catalogue"] = not groups
    for setting, aliases in take("model_group_alias"):
        for alias, target in as_mapping(aliases, setting).items():
            name = str(target.get("model") if isinstance(target, dict) else target)
            if name in groups:
                config["aliases"][alias] = _make_name(name)
            else:
                notes.add(f"{setting}.{alias}", f"there is no model {name!r}")
    for setting, key in take("master_key"):
        variable = notes.name_secret(key, "master", setting)
        config["keys"] = {"master": {"key_env": variable, "admin": True}}
    if any(wanted is True for _, wanted in take("json_logs")):
        config["log_format"] = "json"
    for name, unread in sections.items():
        notes.add_rest(f"{name}.", unread)
    notes.add_rest("", document)
    return {key: value for key, value in config.items() if value}, notes.left_out


def _read_document(path: Path) -> Json:
    """As in LiteLLM, an included file adds to the lists, and replaces anything else."""

    def read(file: Path) -> Json:
        return as_mapping(_to_plain(parse_yaml(read_text(file), file)), str(file))

    document = read(path)
    for name in as_list(document.pop("include", None), "include"):
        for key, value in read(path.parent / str(name)).items():
            adds = isinstance(value, list)
            document[key] = as_list(document.get(key), key) + value if adds else value
    return document


def _to_plain(parsed: Any) -> Any:
    reader = ValueReader({}, fills=False)
    try:
        plain = reader.read(parsed, ())
    except RecursionError:
        raise ConfigError("The file is nested too deeply.") from None
    for location, problem in reader.problems:
        raise ConfigError(f"{'.'.join(map(str, location))} {problem}.")
    return plain


def _read_groups(document: Json, notes: Notes) -> tuple[Groups, bool]:
    credentials = {}
    for entry in as_list(document.pop("credential_list", None), "credential_list"):
        given = as_mapping(entry, "Each credential")
        values = as_mapping(given.get("credential_values"), "credential_values")
        credentials[str(given.get("credential_name"))] = values
    groups: Groups = defaultdict(list)
    has_wildcards = False
    for index, entry in enumerate(as_list(document.pop("model_list", None), "model_list")):
        given = as_mapping(entry, f"model_list[{index}]")
        where = f"model_list[{index}: {given.get('model_name', '')}]"
        try:
            model = convert_model(given, where, credentials, notes)
        except Unconvertible as error:
            has_wildcards |= isinstance(error, Wildcard)
            notes.add(where, f"the model is left out, since {error}")
        else:
            groups[model.name].append(model)
    for group in groups.values():
        group.sort(key=lambda model: model.order)
    return dict(groups), has_wildcards


def _read_chains(
    groups: Groups, fallbacks: list[tuple[str, Any]], notes: Notes
) -> dict[str, list[str]]:
    """Each group's name, and then those that it falls back to. A `*` is for those with no list."""
    own: dict[str, list[str]] = {name: [] for name in groups}
    general: dict[str, list[str]] = {name: [] for name in groups}
    for setting, rules in fallbacks:
        for rule in as_list(rules, setting):
            for source, listed in as_mapping(rule, f"Each of {setting}").items():
                targets = list(map(str, listed if isinstance(listed, list) else [listed]))
                names = [name for name in groups if name == source or fnmatchcase(name, source)]
                for lacking in (t for t in targets if t not in groups) if names else [source]:
                    notes.add(f"{setting}.{source}", f"there is no model {lacking!r}")
                for name in names:
                    (own if name == source else general)[name] += filter(groups.get, targets)
    return {name: list(dict.fromkeys([name, *(own[name] or general[name])])) for name in groups}


def _build_routes(groups: Groups, chains: dict[str, list[str]], notes: Notes) -> Json:
    _set_priorities(groups, chains, notes)
    deployments: Json = {}
    members: dict[str, list[str]] = defaultdict(list)
    for name, group in groups.items():
        numbered = (f"{_make_name(name)}-{number}" for number in count(1))
        for model in group:
            free = (other for other in numbered if other not in groups)
            members[name].append(next(free) if len(group) > 1 else _make_name(name))
            deployments[members[name][-1]] = model.deployment
    defaults = {name: _find_common_defaults(group, notes) for name, group in groups.items()}
    routes: Json = {}
    for name, names in chains.items():
        listed = [member for other in names for member in members[other]]
        if len(listed) > 1 or defaults[name]:
            route = {"deployments": listed, "strategy": "priority", "defaults": defaults[name]}
            routes[_make_name(name)] = {key: value for key, value in route.items() if value}
        for other in (other for other in names if defaults[other] != defaults[name]):
            notes.add(f"fallbacks.{name}", f"{other!r} is sent this route's defaults, not its own")
    aliases = {name: _make_name(name) for name in groups if "*" in name}
    # The first pattern that matches wins.
    aliases = dict(sorted(aliases.items(), key=lambda alias: -len(alias[0])))
    return {"deployments": deployments, "routes": routes, "aliases": aliases}


def _set_priorities(groups: Groups, chains: dict[str, list[str]], notes: Notes) -> None:
    """Replicas share work where they state one priority, which must not upset any route's order."""
    fallbacks = {name for names in chains.values() for name in names[1:]}
    replicated = [name for name, group in groups.items() if len(group) > 1]
    ranked = [name for name in replicated if name not in fallbacks]
    if ranked != replicated:
        sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(replicated, ()))
        for earlier, later in chain(*map(pairwise, chains.values())):
            sorter.add(later, earlier)
        with suppress(CycleError):
            ranked = list(sorter.static_order())
    priorities: dict[tuple[str, int], int] = {}
    for name in ranked:
        for model in groups[name]:
            rank = priorities.setdefault((name, model.order), len(priorities) + 1)
            model.deployment["priority"] = rank
    for name in replicated:
        models = {model.deployment["model"].rpartition("/")[2] for model in groups[name]}
        if name not in ranked or len(models) > 1:
            why = "are not one model" if len(models) > 1 else "fall back in a circle"
            notes.add(
                f"model_list[{name}]", f"they {why}, so they are tried in order, not shuffled"
            )


def _find_common_defaults(group: list[Model], notes: Notes) -> Json:
    first = group[0].defaults
    common = {k: v for k, v in first.items() if all(m.defaults.get(k) == v for m in group)}
    for model in group:
        for name in (name for name in model.defaults if name not in common):
            notes.add(f"{model.where}.{name}", "a route has one set of defaults, and these differ")
    return common


def _make_name(name: str) -> str:
    return name.replace("*", "any")
