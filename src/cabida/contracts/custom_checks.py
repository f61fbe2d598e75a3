"""Runs the functions given to `Contract.with_check`. Whatever is not plainly a pass fails."""

from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from typing import TypeAlias

from cabida.contracts.outcome import ROOT_PATH, Finding, quote
from cabida.core.conversation import Json

CheckResult: TypeAlias = Finding | str | bool | None
CustomCheck: TypeAlias = Callable[[Json], Iterable[CheckResult] | CheckResult]


def name_check(check: CustomCheck) -> str:
    return getattr(check, "__name__", type(check).__name__)


def run_check(check: CustomCheck, output: Json) -> Iterator[Finding]:
    name = name_check(check)
    try:
        result: object = check(output)
        if isinstance(result, str | Mapping) or not isinstance(result, Iterable):
            result = [result]
        for said in result:
            if isinstance(said, Finding):
                yield said
            elif message := _describe_failure(name, said):
                yield Finding(path=ROOT_PATH, rule=name, message=message)
    except Exception as error:
        yield report_crash(name, error)


def _describe_failure(name: str, said: object) -> str | None:
    if said is None or isinstance(said, str):
        return said
    if isinstance(said, Coroutine):
        said.close()
        return f"The check {name} is async, so it could not be run."
    # NumPy's truth values are not Python's, but are equal to them.
    if said in (True, False):
        return None if said else f"The output failed the check {name}."
    return f"The check {name} gave {quote(said, 60)}, which is not true, false or a message."


def report_crash(name: str, error: Exception) -> Finding:
    """Turn a check's exception into a finding. A ValueError or `assert` gives its own message."""
    message = f"The check {name} raised {quote(error)}, so the output has not passed it."
    if isinstance(error, ValueError | AssertionError) and str(error):
        message = str(error)
    return Finding(path=ROOT_PATH, rule=name, message=message)
