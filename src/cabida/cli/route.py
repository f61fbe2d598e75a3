from cabida.cli import COMMANDS, display
from cabida.cli.common import out, print_json, say
from cabida.cli.request_files import planning_command
from cabida.core.refusal import rejection
from cabida.core.verdict import Plan


def _show(plan: Plan, place: str | None, as_json: bool) -> None:
    message = None if plan.chosen else rejection(plan).message
    if as_json:
        print_json(plan.to_json() | {"message": message})
        return
    if place is not None:
        say(f"\n{place}", style="bold")
    display.draw_candidates(plan.candidates)
    display.draw_changes(plan.changes)
    for warning in dict.fromkeys(
        warning for verdict in plan.candidates for warning in verdict.warnings
    ):
        say(f"Warning: {warning}", style="yellow")
    if message:
        out.print()
        nearest = plan.candidates[0]
        say(message.removesuffix(nearest.remedy or "").strip(), style="red")
        display.draw_suggestions(nearest)


app = planning_command(COMMANDS["route"], _show)
