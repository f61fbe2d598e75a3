"""`cabida probe`.

`--json` gives `served_context_window`, `tokens_spent`, and `real_context_window` with its `status`,
`low`, `estimate`, `high`, `curve`, `task`, `wording` (`terse`, `plain` or `sentence`), `eased` and
`trials`. Under `served` is the evidence for the served window:

- `refusal`: An error in any wording. A 5xx or a dropped connection counts only if it repeats while
  a short prompt still works.
- `usage`: The reported input stalls or falls short. Ollama may report half its window after a cut,
  so that figure is tested too.
- `codes`: Codes placed at the start, middle or end are lost three times running. Used only if the
  model repeats them in short prompts.

Each call's upper bound and output cap are reserved before it is sent. `tokens_spent` can exceed the
bill: it includes prompts that were refused, truncated or timed out, and uses the upper bound where
an endpoint reports no usage. The served window comes first. It costs about three windows when the
engine or configuration states it rightly, and ten or more when a refusal names no figure.
"""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cabida.cli import COMMANDS
from cabida.cli.common import (
    ConfigOption,
    JsonOption,
    UpstreamOption,
    YesOption,
    ask_before_spending,
    err,
    load_pipeline,
    note,
    out,
    print_json,
    read_input,
    say,
)
from cabida.cli.display import dollars, number
from cabida.core.errors import CabidaError, InvalidRequest

if TYPE_CHECKING:
    from cabida.fleet.deployment import Deployment
    from cabida.pipeline.runner import Pipeline
    from cabida.probe.report import ProbeReport
    from cabida.probe.runner import Probe, ProbeOptions

MIN_BUDGET = 1000
_RESUMES = "Run the same command again to resume; nothing is paid for twice."

app = typer.Typer()


class FamilyName(StrEnum):
    lookup = "lookup"
    multi_step = "multi-step"


class LanguageName(StrEnum):
    en = "en"
    es = "es"


@app.command(
    help=f"{COMMANDS['probe']}\n\n"
    "Exit status: 0 finished, whatever was found; 1 stopped; 2 bad input; 3 upstream."
)
def probe(
    deployment: Annotated[
        str | None, typer.Argument(help="A deployment or a catalogue model. Else the only one.")
    ] = None,
    budget: Annotated[
        str, typer.Option(metavar="TOKENS", help="The most tokens to spend, such as 500k or 2M.")
    ] = "1M",
    served_only: Annotated[
        bool, typer.Option("--served-only", help="Stop after the served window.")
    ] = False,
    save: Annotated[
        bool, typer.Option("--save", help="Write the windows into the configuration.")
    ] = False,
    task: Annotated[FamilyName, typer.Option(help="What to ask.")] = FamilyName.lookup,
    language: Annotated[LanguageName, typer.Option(help="The task's language.")] = LanguageName.en,
    questions: Annotated[int, typer.Option(min=1, max=8, help="Questions in each prompt.")] = 4,
    filler: Annotated[
        list[Path] | None,
        typer.Option(help="A text file of your own to use as filler. Repeatable."),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, max=2**53, help="Repeat a probe's prompts.")
    ] = None,
    resume: Annotated[
        bool | None,
        typer.Option(
            "--resume/--fresh",
            help="Build on the last probe even if it finished, or not even if it was interrupted.",
            show_default=False,
        ),
    ] = None,
    svg: Annotated[Path | None, typer.Option(help="Draw the curve in this file.")] = None,
    yes: YesOption = False,
    upstream: UpstreamOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    from cabida.core.failure import UpstreamFailed
    from cabida.core.refusal import final_error
    from cabida.probe.config_change import file_to_change
    from cabida.probe.runner import Probe, ProbeOptions
    from cabida.probe.tasks import Task

    documents = "\n\n".join(map(_read_filler, filler or ()))
    asked = Task(
        family=task.value, language=language.value, questions=questions, documents=documents
    )
    options = ProbeOptions(
        budget=_parse_budget(budget), task=asked, served_only=served_only, seed=seed, resume=resume
    )
    if svg and (served_only or svg.is_dir() or not svg.parent.is_dir()):
        need = "the real window's curve" if served_only else "a file name in a folder that exists"
        raise InvalidRequest(f"--svg needs {need}.")
    if save and upstream:
        raise InvalidRequest("--save needs a configured deployment, not --upstream.")

    async def run() -> None:
        async with await load_pipeline(config, upstream) as pipeline:
            target = pipeline.fleet.deployment(deployment)
            if save:
                file_to_change(pipeline, target)
            target.endpoint  # noqa: B018 - a missing key or address shows here
            try:
                await target.refresh()
            except UpstreamFailed as error:
                raise final_error([(target.name, error.failure)]) from None
            runner = Probe(pipeline, target, options)
            _announce(runner, target, confirmed=yes)
            report = await _measure(runner, options)
            if not as_json:
                _show(report)
            try:
                saved = _save(pipeline, target, report, note if as_json else say) if save else None
                if svg:
                    _write_chart(report, svg)
            except CabidaError as error:
                error.message += " The measurement is kept: add --resume to use it."
                raise
            if as_json:
                print_json(report.to_json() | {"saved": saved})
            elif not save and (report.served.tokens or (report.real and report.real.low)):
                say("To keep this, run the command again with --resume --save.")

    try:
        asyncio.run(run())
    except KeyboardInterrupt:
        note(f"Stopped. {_RESUMES}")
        raise typer.Exit(1) from None


def _parse_budget(text: str) -> int:
    match = re.fullmatch(
        r"(\d{1,12})|(\d{1,6}(?:\.\d+)?) ?([km])", re.sub("[,_](?=\\d{3})", "", text.strip()), re.I
    )
    if not match:
        raise InvalidRequest(f"--budget is {text!r}; give a number of tokens, such as 500k or 2M.")
    tokens = int(match[1] or float(match[2]) * (1e3 if match[3] in "kK" else 1e6))
    if tokens < MIN_BUDGET:
        raise InvalidRequest(f"--budget must be at least {MIN_BUDGET:,} tokens.")
    return tokens


def _read_filler(path: Path) -> str:
    try:
        text = read_input(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InvalidRequest(f"{path} is not UTF-8 text. Save it as UTF-8.")
    if not text.strip():
        raise InvalidRequest(f"{path} is empty.")
    return "\n".join(" ".join(words) for line in text.splitlines() if (words := line.split()))


def _announce(runner: Probe, deployment: Deployment, *, confirmed: bool) -> None:
    most = runner.max_cost_usd
    journal = runner.journal
    if journal.calls:
        note(f"Resuming after {journal.calls:,} calls and {journal.spent:,} tokens.")
    cost = "at a price that is not known" if most is None else f"or {dollars(most)}"
    note(f"Probing {deployment.name} spends at most {runner.tokens_left:,} tokens, {cost}.")
    # An endpoint that takes a key is presumed to charge.
    if not confirmed and (most or (most is None and deployment.takes_key)):
        ask_before_spending("This probe")


async def _measure(runner: Probe, options: ProbeOptions) -> ProbeReport:
    with _progress(lambda: runner.journal.spent, options.budget) as runner.on_progress:
        try:
            return await runner.run()
        except CabidaError as error:
            error.message += f" {_RESUMES}" * bool(runner.journal.readings)
            raise


@contextmanager
def _progress(spent: Callable[[], int], budget: int) -> Iterator[Callable[[str], None]]:
    """Show progress: one rewritten line on a terminal, and elsewhere a line for each change."""
    latest = ""

    def tell(news: str) -> None:
        nonlocal latest
        line = f"{spent():,} of {budget:,} tokens spent; {news}"
        if err.is_terminal:
            status.update(line)
        elif news != latest:
            note(line)
        latest = news

    with err.status("") as status:
        yield tell


def _show(report: ProbeReport) -> None:
    from cabida.probe.chart import Chart

    if report.real and report.real.curve:
        say("\n".join(Chart(report).lines(out.width, ascii_only=out.options.ascii_only)) + "\n")
    say(f"marketed  {number(report.marketed, 'unknown')}{' tokens' * bool(report.marketed)}")
    say(f"served    {report.served_in_words}", style="" if report.real else "bold")
    say(f"real      {report.real_in_words}", style="bold" if report.real else "")
    for remark in report.served.notes + (report.real.notes if report.real else ()):
        say(remark, style="yellow")
    if report.real:
        say(f"Task: {report.task}; seed {report.seed}.")
    if report.eased:
        say(
            "The model could not do the task as asked on short input, so it was eased.",
            style="yellow",
        )
    if len(report.trials) > 1:
        say("Tried on short input:")
        for trial in report.trials:
            say(f"  {trial.right:>2} of {trial.questions:>2} right: {trial.task}")
    cost = f", {dollars(report.cost_usd)}" if report.cost_usd else ""
    say(f"Spent {report.tokens_spent:,} of {report.budget:,} tokens in {report.calls} calls{cost}.")
    unsettled = report.served.status != "measured" or (
        report.real and report.real.status in ("at_least", "inconclusive")
    )
    if unsettled and report.tokens_spent > report.budget / 2:
        say("A larger --budget with --resume builds on these calls.")


def _save(
    pipeline: Pipeline, deployment: Deployment, report: ProbeReport, tell: Callable[[str], None]
) -> dict[str, Any] | None:
    from cabida.probe.config_change import propose_change

    change = propose_change(pipeline, deployment, report)
    if change is None:
        tell("Nothing was saved, since the probe found nothing to add.")
        return None
    tell(f"\n{change.edit.diff}\n")
    real = change.edit.config.deployments[deployment.name].real_context_window
    if real and real.at_least:
        tell("The real window is only a lower bound, so it limits nothing.")
    tell(
        f"This would have refused {change.refused:,} of its {change.recent:,} most recent requests."
        if change.recent
        else "The ledger has no requests of its own to try this on."
    )
    change.edit.write()
    tell(f"Saved to {change.edit.path}. A running gateway takes it up by itself.")
    return {"diff": change.edit.diff, "recent_requests": change.recent, "refused": change.refused}


def _write_chart(report: ProbeReport, path: Path) -> None:
    from cabida.config.key_edits import replace_file
    from cabida.probe.chart import Chart

    if report.real and report.real.curve:
        replace_file(path, Chart(report).svg().encode())
    else:
        note(f"There is no curve to draw, so {path} was not written.")
