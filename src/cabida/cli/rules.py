"""`cabida rules`: copy a shipped contract, see its age, and keep it true to its sources.

`reverify` gives each rule one of three verdicts, with an edit:

- `confirmed`: Today's date.
- `changed`: The new limit, and today's date.
- `unverified`: `unverified: true`. The limit and its old date stay, so the rule still goes stale
  until you check it and date it yourself.

A source is a page, a text or JSON specification, or a local file, of up to 5 MB and 30 seconds. A
long one is cut to the passages nearest to the rules, until the request is admitted. PDFs, pages
drawn by scripts and redirects to another site are reported and skipped; save the text and cite the
file. If no source can be used, the command exits 3 and proposes nothing.

A `search` source needs `--search-model`, a deployment that takes `web_search_options` in Chat
Completions. The search only finds addresses. Up to three are fetched, and only on a site named by
`site:` or by another source.

The proposal is saved beside the contract as `NAME.proposal.json`, or at `--proposal FILE`. `apply`
changes only the values in the diff, keeping comments and line endings, and replaces the file in one
step. It refuses if the contract has changed since. A proposal beside the contract is deleted once
it is applied, declined or refused. `--yes` skips the question. A shipped contract is never changed:
`cabida rules copy` it first.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from cabida.cli.common import (
    ConfigOption,
    ContractArgument,
    JsonOption,
    ModelOption,
    err,
    expand_wildcards,
    note,
    open_config,
    out,
    print_json,
    read_input,
    resolve_contract,
    sanitise,
    say,
    warn,
)
from cabida.cli.display import table
from cabida.clock import today
from cabida.config.contract_files import copy_contract, is_shipped, shipped_contracts
from cabida.contracts.outcome import pluralise
from cabida.contracts.overview import Overview, RuleStatus, build_overview
from cabida.core.errors import ConfigError, InvalidRequest
from cabida.files import decode

if TYPE_CHECKING:
    from cabida.contracts import Contract
    from cabida.reverify.proposal import Proposal

app = typer.Typer(no_args_is_help=True, help="Copy a contract, see its age, and re-verify it.")

ProposalOption = Annotated[
    Path | None, typer.Option("--proposal", help="The saved proposal. Else beside the contract.")
]
_VERDICT_STYLES = {"confirmed": "green", "unverified": "yellow", "kept": "dim"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


@app.command()
def copy(
    name: Annotated[str, typer.Argument(help=f"One of {', '.join(shipped_contracts())}.")],
    destination: Annotated[str, typer.Argument(help="A new file, or a folder.")] = ".",
    block: Annotated[
        list[str] | None, typer.Option(metavar="NAME=FILE", help="Your own text for a block.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy a shipped contract to a file of your own. Nothing is overwritten."""
    texts = {}
    for given in block or ():
        block_name, _, file = given.partition("=")
        if not file:
            raise InvalidRequest(f"--block takes NAME=FILE, not {given!r}.")
        texts[block_name] = decode(read_input(file), file)
    path = copy_contract(name, destination, blocks=texts)
    named_in = None
    try:
        named_in = _name_copy(name, path, config)
    except ConfigError as error:
        warn(f"`{name}` still means the shipped contract. {error.message}")
    if as_json:
        print_json({"contract": name, "path": str(path), "config": named_in})
    else:
        say(f"Copied {name} to {path}. Edit it, then use it: cabida check {path} FILE")
        if named_in:
            say(f"It is named in {named_in}, so `{name}` now means your copy.")


def _name_copy(name: str, path: Path, config_path: Path | None) -> Path | None:
    """Have a name mean its first copy. One under another name is a contract of its own."""
    from cabida.config.key_edits import prepare_naming

    config = open_config(config_path)
    if path.stem != name or name in config.contracts:
        return None
    edit = prepare_naming(config, name, path)
    edit.write()
    return edit.path


@app.command()
def status(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[CONTRACT]...", help="Else those configured, or those shipped."),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail on undated, unverified or placeholder too.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show every rule with its source and age. Exit 1 if any is stale."""

    names = (
        expand_wildcards(names or []) or list(open_config(config).contracts) or shipped_contracts()
    )
    views = [build_overview(resolve_contract(name, config), today()) for name in names]
    for view in views:
        if as_json:
            print_json(view.to_json())
        else:
            _print_status(view)
    raise typer.Exit(int(any(view.stale or (strict and _list_warnings(view)) for view in views)))


def _list_warnings(view: Overview) -> list[str]:
    doubts = [f"{b.name} is still the placeholder." for b in view.blocks if b.is_placeholder]
    if unverified := sum(status.rule.unverified for status in view.rules):
        doubts.append(f"{pluralise(unverified, 'rule')} unverified.")
    if view.verified_date is None:
        doubts.append("There is no verified_date, so the rules never go stale.")
    if any((status.age_days or 0) < -1 for status in view.rules):
        doubts.append("A verified_date is in the future.")
    return doubts


def _print_status(view: Overview) -> None:
    verdict = ("stale", "red") if view.stale else ("current", "green")
    age = ""
    if view.age_days is None:
        verdict = ("undated", "yellow")
    else:
        age = (
            f", verified {view.verified_date} ({pluralise(view.age_days, 'day')} ago; "
            f"stale after {view.stale_after_days})"
        )
    say((view.contract.name, "bold"), ": ", verdict, age)
    columns = ("Field", "Rule", "Severity", "Source", "Verified")
    out.print(table(columns, map(_rule_row, view.rules)))
    for source in view.sources:
        say(f"{source.name}: {source.location or source.note or 'no address'}", style="dim")
    for doubt in _list_warnings(view):
        say(doubt, style="yellow")
    if view.stale:
        if is_shipped(view.contract):
            say(f"First make it yours: cabida rules copy {view.contract.name}")
        own = view.contract.name if is_shipped(view.contract) else view.contract.path
        say(f"To re-verify: cabida rules reverify {own}")
        say("Or confirm them yourself on the Rules page of `cabida serve`.")
    say()


def _rule_row(status: RuleStatus) -> list[Text]:
    rule = status.rule
    origin = "house rule" if rule.house_rule else rule.source.name if rule.source else ""
    origin = f"{origin} ({rule.grade})".strip() if rule.grade else origin
    marks = (str(rule.verified_date or ""), "stale" * status.stale, "unverified" * rule.unverified)
    cells = (rule.path, status.says, rule.severity, origin, " ".join(filter(None, marks)))
    return [Text(sanitise(cell), "red" if status.stale else "") for cell in cells]


@app.command()
def reverify(
    contract_name: ContractArgument,
    model: ModelOption = None,
    search_model: Annotated[
        str | None, typer.Option(help="A deployment with web search, for `search:` sources.")
    ] = None,
    proposal_file: ProposalOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Read the contract's sources and propose a diff. The contract is not written."""
    import asyncio

    from cabida.client.async_client import Cabida
    from cabida.reverify.review import propose

    contract = resolve_contract(contract_name, config)

    async def ask() -> Proposal:
        async with Cabida(open_config(config).path) as cabida:
            return await propose(cabida, contract, model=model, search_model=search_model)

    with err.status("Reading the sources"):
        proposal = asyncio.run(ask())
    _offer_proposal(proposal, contract, contract_name, proposal_file, as_json)


@app.command()
def diff(
    contract_name: ContractArgument,
    shipped: Annotated[
        str | None, typer.Option(help="The contract that it is a copy of. Else that of its name.")
    ] = None,
    proposal_file: ProposalOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare your copy with the shipped contract, and propose what it lacks. No model is asked."""
    from cabida.reverify.shipped import propose_update

    contract = resolve_contract(contract_name, config)
    proposal = propose_update(contract, shipped or contract_name)
    _offer_proposal(proposal, contract, contract_name, proposal_file, as_json)


def _offer_proposal(
    proposal: Proposal, contract: Contract, name: str, file: Path | None, as_json: bool
) -> None:
    from cabida.reverify.proposal import proposal_path

    saved = (file or proposal_path(contract)) if proposal.diff else None
    if saved:
        proposal.save(saved)
    if as_json:
        print_json(proposal.to_json() | {"saved": saved})
        return
    _print_proposal(proposal)
    if saved:
        option = f" --proposal {saved}" if file else ""
        say(f"Nothing was changed. To accept this: cabida rules apply {name}{option}")
    else:
        say("There is nothing to change.")


def _print_proposal(proposal: Proposal) -> None:
    for source in proposal.sources:
        state = source.problem or ("read in excerpts" if source.excerpted else "read")
        say((f"{source.location}: {state}", "yellow" if source.problem else "dim"))
    for review in proposal.reviews:
        verdict = (f"{review.verdict:<11}", _VERDICT_STYLES.get(review.verdict, "cyan"))
        say(verdict, (f"{review.path} {review.rule}", "bold"), f": {review.detail}")
        if review.quotation:
            say((f"{'':<11}{review.quotation!r} ({review.source})", "dim"))
    say()
    for line in proposal.diff.splitlines():
        say((line, _DIFF_STYLES.get(line[:1], "")))


@app.command()
def apply(
    contract_name: ContractArgument,
    proposal_file: ProposalOption = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the saved proposal and, once confirmed, write it to the contract."""
    from cabida.reverify.proposal import Proposal, proposal_path

    contract = resolve_contract(contract_name, config)
    saved = proposal_file or proposal_path(contract)
    proposal = Proposal.load(saved)
    answer = "yes"
    try:
        proposal.require_applicable(contract)
        if not as_json:
            _print_proposal(proposal)
        if not yes:
            note(f"Write this to {contract.path}? [y/N] ", end="")
            answer = ""  # An interruption decides nothing, and nor does the end of the input.
            answer = sys.stdin.readline()
        if yes := answer.strip().lower() in ("y", "yes"):
            contract = proposal.apply(contract)
    finally:
        # It has been applied, declined or overtaken. A file that the user named is theirs.
        if answer and proposal_file is None:
            saved.unlink(missing_ok=True)
    if as_json:
        print_json({"applied": yes, "path": contract.path, "version": contract.version})
    else:
        say(f"Updated {contract.path}." if yes else "Not confirmed, so nothing was changed.")
        if yes and (due := sum(rule.stale for rule in build_overview(contract, today()).rules)):
            say(f"{pluralise(due, 'rule')} still stale. Confirm them on the Rules page.")
    raise typer.Exit(int(not yes))
