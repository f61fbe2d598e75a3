from cabida.cli import COMMANDS, drawing
from cabida.cli.requests import planning_command
from cabida.cli.shared import out, print_json
from cabida.core.refusal import rejection
from cabida.core.verdict import Plan


def _show(plan: Plan, place: str | None, as_json: bool) -> None:
    message = None if plan.chosen else rejection(plan).message
    if as_json:
        print_json(plan.to_json() | {"message": message})
        return
    if place is not None:
        drawing.say(f"\n{place}", "bold")
    drawing.draw_candidates(plan.candidates)
    drawing.draw_changes(plan.changes)
    for warning in dict.fromkeys(each for verdict in plan.candidates for each in verdict.warnings):
        drawing.say(f"Warning: {warning}", "yellow")
    if message:
        out.print()
        drawing.say(message, "red")


app = planning_command(COMMANDS["route"], _show)
