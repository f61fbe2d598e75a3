"""`cabida count`.

The file holds a Chat Completions, Messages or Responses body, or a bare list of messages. A list of
requests, a file with one a line, or a batch for OpenAI or Anthropic gives a result for each. A
text, a PDF or a picture is counted as a user's message. `--json` prints the library's
`Verdict.to_json()`.
"""

from rich.text import Text

from cabida.cli import COMMANDS, display
from cabida.cli.common import out, print_json
from cabida.cli.request_files import planning_command
from cabida.core.verdict import Plan


def _show(plan: Plan, place: str | None, as_json: bool) -> None:
    verdict = plan.candidates[0]
    if as_json:
        print_json(verdict.to_json() | {"changes": plan.changes})
    elif place is not None:
        out.print(Text(f"{place}: ") + display.headline(verdict), soft_wrap=True)
    else:
        display.draw_verdict(verdict)


app = planning_command(COMMANDS["count"], _show, counting=True)
