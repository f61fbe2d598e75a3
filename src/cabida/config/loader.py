"""Find and read `cabida.yaml`, and say where it is wrong."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from cabida.config.schema import Config, DeploymentSettings, RouteSettings
from cabida.core.errors import ConfigError, suggest
from cabida.engines import ENGINES
from cabida.files import MIB, read_text_file
from cabida.upstream.addresses import is_exposed
from cabida.yamltext.odd_spaces import find_misplaced_space

Location = Sequence[str | int]
MAX_CONFIG_BYTES = MIB
MAX_CONFIG_VALUES = 200_000
_HINTS = {
    "'\\t'": " Indent with spaces, not tabs.",
    "'`'": " Remove any code fence, and put a value that starts with ` in quotes.",
}


def find_config(path: str | Path | None) -> Path | None:
    if named := path or os.environ.get("CABIDA_CONFIG"):
        return Path(named).expanduser().absolute()
    names = (Path(name).absolute() for name in ("cabida.yaml", "cabida.yml"))
    return next((name for name in names if name.exists()), None)


_KEY_SECTIONS = {
    **dict.fromkeys(RouteSettings.model_fields, "a route"),
    **dict.fromkeys(DeploymentSettings.model_fields, "a deployment"),
}


def load_config(path: str | Path | None = None) -> Config:
    """Read the configuration. Where there is no file, every key has its default."""
    found = find_config(path)
    if found is None:
        return parse_config({}, None)
    text = read_text(found)
    if misplaced := find_misplaced_space(text):
        raise ConfigError(f"{found}, line {misplaced[0]}: not valid YAML: {misplaced[1]}.")
    try:
        document = YAML().load(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        # The parser quotes both values of a repeated key, and one may be a password.
        problem = re.sub(r" with value .*", "", str(error.problem), flags=re.S)
        hint = next((hint for mark, hint in _HINTS.items() if mark in problem), "")
        raise ConfigError(f"{found}, line {line}: not valid YAML: {problem}.{hint}") from None
    except (YAMLError, ValueError, RecursionError) as error:
        raise ConfigError(f"{found} is not valid YAML: {error}") from None
    return parse_config(document, found)


def read_text(path: Path) -> str:
    try:
        return read_text_file(path, MAX_CONFIG_BYTES)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def parse_config(document: Any, path: Path | None) -> Config:
    try:
        config = Config.model_validate(_to_plain_data(document, iter(range(MAX_CONFIG_VALUES))))
        problems = list(_broken_references(config))
    except ValidationError as error:
        problems = [(detail["loc"], _explain(detail)) for detail in error.errors()]
    except RecursionError:
        problems = [((), "is nested too deeply")]
    if problems:
        raise ConfigError("\n".join(_locate(document, path, *problem) for problem in problems))
    return _resolve_paths(config, path.parent if path else Path.cwd()).read_from(path)


def _to_plain_data(node: Any, allowance: Iterator[int]) -> Any:
    """Drop the parser's own types, and stop aliases from multiplying without end."""
    if next(allowance, None) is None:
        raise ConfigError(f"The configuration holds more than {MAX_CONFIG_VALUES} values.")
    if isinstance(node, Mapping):
        return {str(key): _to_plain_data(value, allowance) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [_to_plain_data(item, allowance) for item in node]
    return str(node) if isinstance(node, str | Path) else node


def _explain(error: Mapping[str, Any]) -> str:
    match error["type"]:
        case "extra_forbidden":
            valid = _section_at(error["loc"][:-1]).model_fields
            key = error["loc"][-1].lower()
            home = _KEY_SECTIONS.get(key) and f" It belongs on {_KEY_SECTIONS[key]}."
            hint = home or suggest(key, valid) or f" The keys are {', '.join(valid)}."
            return f"is not a known key.{hint}"
        case "missing":
            return "is required"
        case "model_type" | "dict_type":
            return "must be a mapping of keys to values"
        case "value_error":
            return str(error["ctx"]["error"])
    return re.sub(r"^(Input|Tuple|String) should", "must", error["msg"])


def _section_at(location: Location) -> type[BaseModel]:
    section: type[BaseModel] = Config
    steps = iter(location)
    for step in steps:
        annotation = section.model_fields[str(step)].annotation
        if getattr(annotation, "__origin__", None) is dict:
            next(steps)
        section = next(_find_sections(annotation))
    return section


def _find_sections(annotation: Any) -> Iterator[type[BaseModel]]:
    for argument in get_args(annotation):
        yield from _find_sections(argument)
    if not get_args(annotation) and isinstance(annotation, type):
        yield from [annotation] if issubclass(annotation, BaseModel) else []


def _broken_references(config: Config) -> Iterator[tuple[Location, str]]:
    for name, route in config.routes.items():
        for member in route.deployments:
            if member not in config.deployments:
                hint = suggest(member, config.deployments)
                yield ("routes", name, "deployments"), f"names no deployment {member!r}.{hint}"
    for pattern, target in config.aliases.items():
        if target not in (names := [*config.routes, *config.deployments]):
            hint = suggest(target, names)
            yield ("aliases", pattern), f"names no route or deployment {target!r}.{hint}"
    for name, deployment in config.deployments.items():
        if deployment.chat_template and not deployment.tokenizer:
            yield ("deployments", name, "chat_template"), "needs a tokenizer beside it"
        for key, problem in _access_problems(deployment):
            yield ("deployments", name, key), problem


def _access_problems(deployment: DeploymentSettings) -> Iterator[tuple[str, str]]:
    engine = ENGINES[deployment.engine]
    command = deployment.api_key_command
    if command and deployment.api_key_env:
        yield "api_key_command", "cannot stand beside api_key_env; keep one"
    if (command or deployment.api_key_env) and engine.key_header in deployment.headers:
        yield "headers", f"sets {engine.key_header}, which already carries the key; keep one"
    for key in ("headers", "api_key_command"):
        if getattr(deployment, key) and deployment.base_url and is_exposed(deployment.base_url):
            yield key, "cannot be sent over plain http to another machine; use an https base_url"
    for key in ("region", "project"):
        if getattr(deployment, key) and key not in engine.placed_by:
            yield key, f"means nothing to the engine {engine.name}; its base_url says where it is"


def _locate(document: Any, path: Path | None, location: Location, problem: str) -> str:
    line = None
    node = document
    for step in location:
        positions = getattr(getattr(node, "lc", None), "data", None) or {}
        if step not in positions:
            break
        line = positions[step][0] + 1
        node = node[step]
    place = f"{path or 'Configuration'}{f', line {line}' if line else ''}"
    key = ".".join(map(str, location)) or "the whole"
    return f"{place}: {key} {problem}{'' if problem[-1] in '.?' else '.'}"


def _resolve_paths(config: Config, folder: Path) -> Config:
    """Make every path absolute, taking it as relative to the configuration's folder."""

    def beside(value: str) -> str:
        return str(folder / Path(value).expanduser())

    def beside_if_path(value: str) -> str:
        looks_like_path = value.startswith((".", "~")) or value.endswith((".md", ".yaml", ".yml"))
        return beside(value) if looks_like_path or os.path.exists(beside(value)) else value  # noqa: PTH110

    deployments = {
        name: settings.model_copy(
            update={
                "tokenizer": settings.tokenizer and beside_if_path(settings.tokenizer),
                "chat_template": settings.chat_template and beside(settings.chat_template),
            }
        )
        for name, settings in config.deployments.items()
    }
    routes = {
        name: route.model_copy(update={"contract": beside_if_path(route.contract)})
        if route.contract and route.contract not in config.contracts
        else route
        for name, route in config.routes.items()
    }
    ledger = expand_variables(config.ledger)
    if "://" not in ledger or ledger.startswith("sqlite:///"):
        ledger = "sqlite:///" + beside(ledger.removeprefix("sqlite:///"))
    return config.model_copy(
        update={
            "deployments": deployments,
            "routes": routes,
            "contracts": {
                name: beside_if_path(source) for name, source in config.contracts.items()
            },
            "ledger": ledger,
            "redis": config.redis and expand_variables(config.redis),
        }
    )


def expand_variables(text: str, subject: str = "The configuration") -> str:
    """Fill in `${NAME}`, which keeps a password out of the file."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ConfigError(f"{subject} uses {match[0]}, which is not set.")
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", value, text)
