"""Find and read `cabida.yaml`, and say where it is wrong."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import ScalarNode

from cabida.config import variables
from cabida.config.consent import Ask, check_found
from cabida.config.deployment_settings import DeploymentSettings
from cabida.config.route_settings import RouteSettings
from cabida.config.schema import Config, Source
from cabida.config.values import FLAGS
from cabida.core.errors import ConfigError, suggest
from cabida.engines import ENGINES
from cabida.files import MIB, find_state_folder, read_text_file
from cabida.upstream.addresses import is_exposed
from cabida.yamltext.odd_spaces import find_misplaced_space

Location = Sequence[str | int]
MAX_CONFIG_BYTES = MIB
MAX_CONFIG_VALUES = 200_000
# What templates and spreadsheets print in place of a value that they lack.
_MISSING = re.compile(r"None|(?i:undefined|nan|<?nil>?|#?n/a|<no value>|\[object Object\])")
_HINTS = {
    "'\\t'": " Indent with spaces, not tabs.",
    "'`'": " Remove any code fence, and put a value that starts with ` in quotes.",
    "but got '{'": " Between braces or brackets, put a value with ${NAME} in quotes.",
    "unknown escape": " Put a value with a backslash in single quotes.",
    "alias": " Put a value that starts with * in quotes.",
}
_KEY_SECTIONS = {
    **dict.fromkeys(RouteSettings.model_fields, "a route"),
    **dict.fromkeys(DeploymentSettings.model_fields, "a deployment"),
}
_REQUEST_KEYS = {
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop", "stream", "reasoning_effort"),
    *("max_tokens", "max_completion_tokens", "frequency_penalty", "presence_penalty"),
    *("repetition_penalty", "response_format", "tool_choice", "thinking"),
}
_LITELLM_KEYS = {
    "model_list": "`deployments`. `cabida init --from-litellm FILE` converts the whole file",
    "litellm_params": "the deployment's own keys, such as engine, model and base_url",
    "model_name": "`model`",
    "api_base": "`base_url`",
    "api_key": "`api_key_env`, with the name of a variable",
    "custom_llm_provider": "`engine`",
    "input_cost_per_token": "`price`, in dollars for a million tokens",
    "output_cost_per_token": "`price`, in dollars for a million tokens",
    **dict.fromkeys(("rpm", "rpm_limit"), "`requests_per_minute`"),
    "max_parallel_requests": "`max_concurrent`, on a deployment",
    **dict.fromkeys(("tpm", "tpm_limit"), "`tokens_per_minute`"),
    **dict.fromkeys(("router_settings", "fallbacks"), "`routes`"),
    **dict.fromkeys(("general_settings", "master_key"), "`keys`"),
    "max_budget": "`budget_usd`, on a key",
    "budget_duration": "`budget_period`, on a key",
    "database_url": "`ledger`",
}


class _AsTyped(RoundTripConstructor):
    """Leaves it to each key to read its value, since YAML would make 3.1 of `3.10`."""

    def read_scalar(self, node: ScalarNode) -> Any:
        text = self.construct_scalar(node)
        if str(node.tag).endswith("null"):
            return None if text else ""
        if str(node.tag).endswith("bool"):
            return FLAGS.get(text.lower(), text)
        return int(text) if re.fullmatch(r"0|-?[1-9]\d{0,17}", text) else text


for _tag in ("null", "bool", "int", "float"):
    _AsTyped.add_constructor(f"tag:yaml.org,2002:{_tag}", _AsTyped.read_scalar)


def find_config(path: str | Path | None) -> Path | None:
    if named := path or os.environ.get("CABIDA_CONFIG"):
        return Path(named).expanduser().absolute()
    names = (Path(name).absolute() for name in ("cabida.yaml", "cabida.yml"))
    return next((name for name in names if name.exists()), None)


def is_named(path: str | Path | None) -> bool:
    """Did the user name the file? Otherwise it is whatever lies in the working folder."""
    return bool(path or os.environ.get("CABIDA_CONFIG"))


def load_config(path: str | Path | None = None, ask: Ask | None = None) -> Config:
    """Read the configuration. A file that is merely found may need consent, which `ask` gets."""
    config = read_config(find_config(path))
    if not is_named(path):
        check_found(config, ask)
    return config


def read_config(path: Path | None) -> Config:
    """Read this file. Given none, every key has its default, and the ledger is the user's own."""
    if path:
        return parse_text(read_text(path), path)
    ledger = Path("cabida.db").absolute()
    if not ledger.exists():
        ledger = find_state_folder() / ledger.name
    return Config(ledger=f"sqlite:///{ledger}")


def parse_text(text: str, path: Path) -> Config:
    return parse_config(parse_yaml(text, path), path, text)


def read_key_variables(path: Path) -> dict[str, object]:
    """Each key's `key_env` in a file that may be wrong elsewhere. Empty if they cannot be read."""
    try:
        keys = parse_yaml(read_text(path), path)["keys"]
        return {
            str(name): _read_variable_name(str(dict(key or {}).get("key_env")))
            for name, key in keys.items()
        }
    except (ConfigError, AttributeError, LookupError, TypeError, ValueError):
        return {}


def parse_yaml(text: str, path: Path) -> Any:
    if misplaced := find_misplaced_space(text):
        raise ConfigError(f"{path}, line {misplaced[0]}: not valid YAML: {misplaced[1]}.")
    yaml = YAML()
    yaml.Constructor = _AsTyped
    try:
        return yaml.load(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        # The parser quotes both values of a repeated key, and one may be a password.
        problem = re.sub(r" with value .*", "", str(error.problem), flags=re.S)
        said = f"{error.context} {problem}"
        hint = next((hint for mark, hint in _HINTS.items() if mark in said), "")
        raise ConfigError(f"{path}, line {line}: not valid YAML: {problem}.{hint}") from None
    except (YAMLError, ValueError, RecursionError, AssertionError, OverflowError) as error:
        raise ConfigError(f"{path} is not valid YAML: {error}") from None


def read_text(path: Path) -> str:
    try:
        return read_text_file(path, MAX_CONFIG_BYTES)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def parse_config(document: Any, path: Path | None, text: str = "") -> Config:
    source = Source(path, text)
    reader = ValueReader(source.variables)
    try:
        data = reader.read(document, ())
        if not (problems := reader.problems):
            config = Config.model_validate(data)
            problems = list(_broken_references(config))
    except ValidationError as error:
        problems = [(detail["loc"], explain_error(detail)) for detail in error.errors()]
    except RecursionError:
        problems = [((), "is nested too deeply")]
    if problems:
        lines = (_locate(document, path, where, source.conceal(what)) for where, what in problems)
        raise ConfigError("\n".join(lines))
    return _resolve_paths(config, path.parent if path else Path.cwd()).read_from(source)


class ValueReader:
    """Drops the parser's own types, fills in variables, and stops aliases from multiplying."""

    def __init__(self, used: dict[str, str], *, fills: bool = True) -> None:
        self._fills = fills
        self.problems: list[tuple[Location, str]] = []
        self._used = used
        self._values = 0

    def read(self, node: Any, location: tuple[str | int, ...]) -> Any:
        self._values += 1
        if self._values > MAX_CONFIG_VALUES:
            raise ConfigError(f"The configuration holds more than {MAX_CONFIG_VALUES} values.")
        if isinstance(node, Mapping):
            self.problems += [
                ((*location, str(name)), "is a name, and only values may use a variable")
                for name in node
                if "${" in str(name)
            ]
            return {str(k): self.read(value, (*location, str(k))) for k, value in node.items()}
        if isinstance(node, list | tuple):
            return [self.read(item, (*location, index)) for index, item in enumerate(node)]
        try:
            return self._read_text(str(node), location) if isinstance(node, str | Path) else node
        except ValueError as error:
            self.problems.append((location, str(error)))
            return None

    def _read_text(self, text: str, location: Location) -> str:
        if not self._fills:
            return text
        match location:
            case ["deployments", _, "headers", *_]:
                return text  # Filled in on connecting, since counting needs no secret.
            case ["deployments", _, "api_key_command", int()]:
                return variables.fill(text, self._used)
            case ["routes", _, "defaults" | "overrides", "stop" | "stop_sequences", *_]:
                return text  # Its spaces and line breaks are meant.
            case [_, _, "api_key_env" | "key_env"]:
                return _read_variable_name(text)
        if re.search(r"[\x00-\x08\x0b-\x0d\ud800-\udfff]|\w:[\t\n]\w", text):
            raise ValueError("holds a control character; a backslash needs single quotes")
        filled = variables.fill(text.strip(), self._used)
        # A window's source is a free note.
        if _MISSING.fullmatch(filled) and "source" not in location[-1:]:
            raise ValueError(
                f"is {filled}, which marks a missing value. Give it one, or write null"
            )
        return filled


def _read_variable_name(text: str) -> str:
    """`${NAME}` is the variable that holds the key, unless it holds another variable's name."""
    if not (found := variables.REFERENCE.fullmatch(variables.respell(text.strip()))):
        return variables.fill(text.strip())
    value = os.environ.get(found[2], "")
    return value if value in os.environ else found[2]


def explain_error(error: Mapping[str, Any]) -> str:
    match error["type"]:
        case "extra_forbidden":
            valid = _section_at(error["loc"][:-1]).model_fields
            key = error["loc"][-1].lower()
            home = _KEY_SECTIONS.get(key) and f" It belongs on {_KEY_SECTIONS[key]}."
            if key in _LITELLM_KEYS:
                home = f" In cabida, write {_LITELLM_KEYS[key]}."
            elif key in _REQUEST_KEYS and not home:
                home = " It is a request's setting: put it in a route's `defaults` or `overrides`."
            elif key[:1].isdigit():
                home = " Between braces a comma ends a value, so write numbers without one."
            # Keys share words such as "tokens", so only a near miss or a part of one is a typo.
            holding = [name for name in valid if key in name]
            hint = home or suggest(key, valid, 0.75) or suggest(key, holding, 0)
            hint = hint or f" The keys are {', '.join(valid)}."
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
    for name, key in config.keys.items():
        if key.team is not None and key.team not in config.teams:
            hint = suggest(key.team, config.teams)
            yield ("keys", name, "team"), f"names {key.team!r}, which is not under `teams`.{hint}"
    for name, deployment in config.deployments.items():
        if deployment.chat_template and not deployment.tokenizer:
            yield ("deployments", name, "chat_template"), "needs a tokenizer beside it"
        engine = ENGINES[deployment.engine]
        own = engine.hosted and not (engine.resells or deployment.base_url)
        prefixed = (deployment.model or "").startswith(f"{engine.name}/")
        if own and prefixed and engine.usual_address() == engine.base_url:
            yield ("deployments", name, "model"), f"is sent as it is; leave out {engine.name}/"
        for setting, problem in _access_problems(deployment):
            yield ("deployments", name, setting), problem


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
    key = ".".join(str(step) for step in location if step != "[key]") or "the whole"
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
    ledger = config.ledger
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
        }
    )
