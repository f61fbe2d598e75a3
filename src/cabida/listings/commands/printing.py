"""How `cabida draft` prints a piece, and what a run cost."""

from collections.abc import Iterable

from cabida.cli.common import print_json, say
from cabida.cli.display import draw_outcome
from cabida.contracts import Contract
from cabida.contracts.overview import list_fields
from cabida.listings.fields import to_text
from cabida.listings.pieces import Piece


def format_cost(pieces: Iterable[Piece]) -> str:
    paid = [piece.usage["cost_usd"] for piece in pieces if piece.usage and not piece.resumed]
    known = [cost for cost in paid if cost is not None]
    return f"${sum(known):.4f}" if known or not paid else "no known cost"


def print_piece(piece: Piece, contract: Contract, as_json: bool) -> None:
    if as_json:
        print_json(piece.to_json())
        return
    label = f"{piece.name} ({', '.join(piece.files)})" if piece.set_name else piece.name
    outcome = piece.outcome
    if outcome is None:
        say(
            (label, "bold"), ": ", (piece.status, "red"), f": {piece.problem}" * bool(piece.problem)
        )
    else:
        draw_outcome(outcome, label)
        for field in list_fields(contract) if outcome.output else ():
            text = to_text(field, outcome.output.get(field.name)).replace("\n", "\n    ")
            say((f"  {field.name}: ", "cyan"), text)
        if outcome.status == "invalid" or outcome.stale:
            say(f"  {outcome.message}", style="yellow")
        if piece.problem:
            say(f"  The last run was not used. {piece.problem}", style="yellow")
    filled = piece.details.list_notable().items() if piece.listing and piece.file else ()
    for name, value in (*filled, ("rights", piece.rights)):
        if value:
            say((f"  {name}: ", "cyan"), value)
    if spent := "Drafted earlier, so nothing was spent." if piece.resumed else piece.spending:
        say(f"  {spent}", style="dim")
    say()
