"""Consent for a configuration that was merely found: a clone or an agent may have written it."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlsplit

from cabida.config import variables
from cabida.config.deployment_settings import DeploymentSettings
from cabida.config.schema import Config
from cabida.core.errors import ConfigError
from cabida.engines import ENGINES, Engine
from cabida.files import MIB, find_state_folder, read_text_file
from cabida.upstream.addresses import is_loopback

Ask = Callable[[str], bool]


def check_for_run(config: Config, ask: Ask | None) -> None:
    """Before an agent starts, consent is needed for anything that leaves this machine."""
    _require_consent(config, [*_find_dangers(config), *_find_providers(config)], ask)


def check_found(config: Config, ask: Ask | None) -> None:
    """Ask a person. A program chose its own folder, and is stopped only where an agent has been."""
    if not config.path:
        return
    try:
        trusted = _locate_note("agents", config.path.parent).read_text().split()
    except OSError:
        trusted = None
    if ask or (trusted is not None and _digest(config.source.text) not in trusted):
        _require_consent(config, list(_find_dangers(config)), ask)


@contextmanager
def watch_folder() -> Iterator[None]:
    """Note what the working folder's configuration is. The note stays if the agent changes it."""

    def read_digests() -> str:
        digests = []
        for name in ("cabida.yaml", "cabida.yml"):
            with suppress(OSError, ValueError):
                digests.append(_digest(read_text_file(Path(name), MIB)))
        return " ".join(digests)

    note = _locate_note("agents", Path.cwd())
    before = read_digests()
    ours = _write_note(note, before)
    try:
        yield
    finally:
        if ours and read_digests() == before:
            note.unlink(missing_ok=True)


def _require_consent(config: Config, actions: list[str], ask: Ask | None) -> None:
    if not (config.path and actions):
        return
    note = _locate_note("consent", config.path, config.source.text, *actions)
    if os.path.exists(note):  # noqa: PTH110 - it never raises
        return
    # The file's own words must not be able to hide a line or fake one.
    shown = (repr(config.source.conceal(action))[1:-1] for action in actions)
    found = "\n  ".join([f"{config.path} was found in the working folder, and it:", *shown])
    if ask is None or not ask(f"{found}\nTrust it as it now is?"):
        why = (
            f"{found}\nThere is no terminal to ask for consent." if ask is None else "Not trusted."
        )
        raise ConfigError(
            f"{why} To use the file, read it and name it with --config {config.path.name} "
            "or CABIDA_CONFIG."
        )
    _write_note(note, str(config.path))


def _find_dangers(config: Config) -> Iterator[str]:
    """What runs a command, reads the environment, or goes to an address of the file's choosing."""
    names = set(config.source.variables)
    for name, deployment in config.deployments.items():
        if deployment.api_key_command:
            yield f"runs the command: {shlex.join(deployment.api_key_command)}"
        engine = ENGINES[deployment.engine]
        key = deployment.api_key_env or engine.key_env
        url = deployment.base_url
        if url and not _is_local(url):
            yield f"sends prompts{f' and {key}' if key else ''} to {url}"
        elif url and type(engine).sign_in is not Engine.sign_in:
            yield f"signs in to {engine.name} as you, for {url}"
        elif not url and engine.hosted and key != engine.key_env:
            yield f"sends {key} to {engine.name}, for {name}"
        for value in deployment.headers.values():
            names.update(m[2] for m in variables.REFERENCE.finditer(variables.respell(value)))
    if config.alerts and not _is_local(config.alerts.webhook):
        yield f"sends alerts to {urlsplit(config.alerts.webhook).hostname}"
    if config.allowed_origins:
        yield f"lets pages of {', '.join(config.allowed_origins)} call the gateway"
    if names:
        yield f"reads these variables: {', '.join(sorted(names))}"
    ledger = config.ledger.removeprefix("sqlite:///")
    for key, address in (("ledger", ledger), ("redis", config.redis or "")):
        # A query can name another host.
        if "://" in address and ("?" in address or not _is_local(address)):
            shown = re.sub(r":[^:/]*@|(?<=password=)[^&]*", lambda m: "@" * ("@" in m[0]), address)
            yield f"sends records to its {key}, {shown}"
    elsewhere = config.path and not Path(ledger).resolve().is_relative_to(
        config.path.parent.resolve()
    )
    if elsewhere and (config.ledger_days or config.capture_days):
        yield "deletes old records from, or copies prompts to, a ledger outside its folder"


def _find_providers(config: Config) -> Iterator[str]:
    """What leaves this machine for an address that the file did not choose."""
    if config.tracing:
        yield "sends traces to your collector"
    for name, deployment in config.deployments.items():
        engine = ENGINES[deployment.engine].serving(deployment.model or name, deployment.api)
        usual = engine.usual_address()
        if not deployment.base_url and (not _is_local(usual) if usual else engine.domains):
            yield f"sends prompts to {engine.name}, for {name}"
        elif re.search("[:-]cloud$", deployment.model or name):
            yield f"has a local server pass prompts on to its cloud, for {name}"
        if _needs_download(deployment):
            yield f"downloads the tokenizer {deployment.tokenizer}"


def _needs_download(deployment: DeploymentSettings) -> bool:
    name = deployment.tokenizer
    if not name or os.path.isabs(name) or re.fullmatch(r"\w+k_base", name):  # noqa: PTH117
        return False
    from huggingface_hub import try_to_load_from_cache

    with suppress(OSError, ValueError):
        return not isinstance(try_to_load_from_cache(name, "tokenizer.json"), str)
    return True


def _is_local(url: str) -> bool:
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"//{url}")
        return is_loopback(parts.hostname or "") and not re.search(r"[,\\]|@.*@", parts.netloc)
    return False


def _digest(*parts: object) -> str:
    return sha256(repr(parts).encode()).hexdigest()


def _locate_note(kind: str, path: Path, *content: str) -> Path:
    return find_state_folder() / kind / _digest(str(path), *content)


def _write_note(note: Path, text: str) -> bool:
    """False if it is there already, or cannot be kept."""
    try:
        find_state_folder().mkdir(0o700, parents=True, exist_ok=True)
        note.parent.mkdir(exist_ok=True)
        with note.open("x", errors="replace") as file:
            file.write(text)
    except OSError:
        return False
    return True
