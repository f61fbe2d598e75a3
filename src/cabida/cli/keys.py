from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cabida.cli.common import ConfigOption, JsonOption, note, open_config, out, print_json, say
from cabida.cli.display import table
from cabida.clock import now_ms
from cabida.core.errors import InvalidRequest, suggest

if TYPE_CHECKING:
    from cabida.config.schema import Config
    from cabida.core.conversation import Json
    from cabida.store.api_keys import KeyStore

app = typer.Typer(no_args_is_help=True, help="Manage the gateway's keys, with no restart.")

_UNIT_MS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_SETTINGS = {
    "team": "team",
    "budget": "budget_usd",
    "period": "budget_period",
    "routes": "routes",
    "requests_per_minute": "requests_per_minute",
    "tokens_per_minute": "tokens_per_minute",
    "admin": "admin",
}
"""The setting that each option gives."""

Name = Annotated[str, typer.Argument(metavar="NAME", help="The key's name.")]
Team = Annotated[str | None, typer.Option(help="One of `teams` in the configuration.")]
BudgetUsd = Annotated[str | None, typer.Option(help="In US dollars.")]
BudgetPeriod = Annotated[str | None, typer.Option(help="total, month, week or day. Else total.")]
Routes = Annotated[list[str] | None, typer.Option(help="The names that it may use, with commas.")]
PerMinute = Annotated[str | None, typer.Option(help="Over a sliding minute.")]
Admin = Annotated[bool | None, typer.Option("--admin/--no-admin", help="May use the console.")]
Expires = Annotated[str | None, typer.Option(help="Such as 90d, or a UTC date, or never.")]


@app.command()
def add(
    context: typer.Context,
    name: Name,
    team: Team = None,
    budget: BudgetUsd = None,
    period: BudgetPeriod = None,
    routes: Routes = None,
    requests_per_minute: PerMinute = None,
    tokens_per_minute: PerMinute = None,
    admin: Admin = None,
    expires: Expires = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a key, and show it once."""
    if not re.fullmatch(r"\w([\w.@+ -]{0,98}\w)?", name):
        raise InvalidRequest(
            "A key's name has up to 100 letters and digits, with any of . @ + - _ between them."
        )
    with _open_store(config, name) as (loaded, store):
        settings = _apply_options({}, context.params, loaded)
        secret = store.add(name, settings, _parse_expiry(expires))
        admins = [key for key in _list_keys(loaded, store) if key["admin"]]
    _show_secret(name, secret, as_json)
    if loaded.path is None:
        # In the wrong folder, the key would otherwise be refused with no hint of why.
        note(f"There is no cabida.yaml here, so only a gateway on {store.ledger_name} takes it.")
    if not (admins or as_json):
        note("The console needs an admin key too: `cabida keys add NAME --admin`.")


@app.command()
def update(
    context: typer.Context,
    name: Name,
    team: Team = None,
    budget: BudgetUsd = None,
    period: BudgetPeriod = None,
    routes: Routes = None,
    requests_per_minute: PerMinute = None,
    tokens_per_minute: PerMinute = None,
    admin: Admin = None,
    expires: Expires = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change what is given, and keep the rest. `none` lifts a limit, and `*` allows any route."""
    with _open_store(config, name) as (loaded, store):
        columns = {} if expires is None else {"expires": _parse_expiry(expires)}
        store.update(name, lambda old: _apply_options(old, context.params, loaded), **columns)
        _show_keys([key for key in _list_keys(loaded, store) if key["name"] == name], as_json)


@app.command("list")
def list_keys(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the keys of the file and of the ledger. No secret can be shown."""
    with _open_store(config) as (loaded, store):
        _show_keys(_list_keys(loaded, store), as_json)


@app.command()
def rotate(
    name: Name,
    grace: Annotated[str, typer.Option(help="How long the old secret works, such as 24h.")] = "0",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give a key a new secret. It keeps its limits, its expiry and what it has spent."""
    if (grace_ms := _parse_duration(grace)) is None:
        raise InvalidRequest(f"--grace is {grace[:40]!r}. Give a length such as 30m, 24h or 7d.")
    with _open_store(config, name) as (_, store):
        _show_secret(name, store.rotate(name, grace_ms), as_json)


@app.command()
def revoke(name: Name, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """End a key, with every secret that it has had."""
    with _open_store(config, name) as (_, store):
        store.revoke(name)
    if as_json:
        print_json({"name": name, "status": "revoked"})
    else:
        say(f"Key {name!r} is revoked.")


@contextmanager
def _open_store(path: Path | None, name: str = "") -> Iterator[tuple[Config, KeyStore]]:
    from cabida.store.api_keys import KeyStore
    from cabida.store.database import Database

    config = open_config(path)
    with closing(Database(config.ledger)) as database:
        store = KeyStore(database)
        if name in config.keys and all(key.name != name or key.revoked for key in store.read()):
            raise InvalidRequest(f"Key {name!r} is in {config.path}. Change or remove it there.")
        yield config, store


def _apply_options(settings: Json, options: dict[str, Any], config: Config) -> Json:
    from pydantic import ValidationError

    from cabida.config.access import KeyLimits
    from cabida.config.loader import explain_error

    given = {key: options[option] for option, key in _SETTINGS.items()}
    given["routes"] = ",".join(given["routes"]) if given["routes"] else None
    try:
        stated = {key: value for key, value in given.items() if value is not None}
        limits = KeyLimits.model_validate(settings | stated)
    except ValidationError as error:
        detail = error.errors()[0]
        options_at = (o.replace("_", "-") for o, key in _SETTINGS.items() if key in detail["loc"])
        subject = next((f"--{option}" for option in options_at), "The key")
        raise InvalidRequest(f"{subject} {explain_error(detail)}.") from None
    if limits.team and limits.team not in config.teams:
        raise InvalidRequest(
            f"There is no team {limits.team!r}.{suggest(limits.team, config.teams)} "
            f"Teams are listed under `teams` in {config.path or 'cabida.yaml'}."
        )
    served = [*config.routes, *config.deployments, *config.aliases]
    for route in (given["routes"] and limits.routes) or ():
        # It may yet be a model's name, or a route that is still to be written.
        if "*" not in route and route not in served and (hint := suggest(route, served)):
            note(f"There is no route {route!r}.{hint}")
    if given["budget_period"] and limits.budget_usd is None:
        raise InvalidRequest("--period needs a --budget.")
    return limits.model_dump(mode="json", exclude_defaults=True)


def _parse_duration(text: str) -> int | None:
    words = r"s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?|w(?:eeks?)?"
    if found := re.fullmatch(rf"(\d{{1,5}}(?:\.\d+)?) ?({words})", text.strip().lower()):
        return round(float(found[1]) * _UNIT_MS[found[2][0]])
    return 0 if text.strip() == "0" else None


def _parse_expiry(text: str | None) -> int | None:
    if text is None or text.strip().lower() in ("never", "none"):
        return None
    if duration := _parse_duration(text):
        return now_ms() + duration
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text.strip())
        moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
        if (at_ms := int(moment.timestamp() * 1000)) > now_ms():
            return at_ms
    raise InvalidRequest(
        f"--expires is {text[:40]!r}. Give a length such as 90d, a date to come, or never."
    )


def _list_keys(config: Config, store: KeyStore) -> list[Json]:
    from cabida.config.access import KeyLimits

    def format_time(at_ms: int | None) -> str | None:
        return datetime.fromtimestamp(at_ms // 1000, UTC).isoformat() if at_ms else None

    times = dict.fromkeys(("created_at", "expires_at", "grace_ends_at"))
    listed: list[Json] = [
        {"name": name, "source": "file", "status": "active", **key.model_dump(), **times}
        for name, key in config.keys.items()
    ]
    for key in store.read():
        grace_ends = max((at for at in key.hashes.values() if at and at > now_ms()), default=None)
        moments = map(format_time, (key.created, key.expires, grace_ends))
        listed.append(
            {"name": key.name, "source": "ledger", "status": key.status}
            | KeyLimits.model_validate(key.settings).model_dump()
            | dict(zip(times, moments, strict=True))
        )
    return listed


def _show_keys(keys: list[Json], as_json: bool) -> None:
    def list_cells(key: Json) -> list[str]:
        usd, period = key["budget_usd"], key["budget_period"]
        return [
            key["name"] + " (admin)" * key["admin"],
            "in the file" if key["source"] == "file" else key["status"],
            key["team"] or "",
            "" if usd is None else f"${usd:,.10g}" + f" a {period}" * (period != "total"),
            "any" if key["routes"] is None else ", ".join(key["routes"]),
            (key["expires_at"] or "never")[:16].replace("T", " "),
        ]

    if as_json:
        for key in keys:
            print_json(key)
    elif keys:
        columns = ("name", "status", "team", "budget", "routes", "expires, UTC")
        out.print(table(columns, map(list_cells, keys)))
    else:
        say("There are no keys. `cabida keys add NAME` makes one.")


def _show_secret(name: str, secret: str, as_json: bool) -> None:
    if as_json:
        print_json({"name": name, "key": secret})
    else:
        say(secret)
        note(f"This is the key of {name!r}. Keep it now: it cannot be shown again.")
