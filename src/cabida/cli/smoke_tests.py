"""The tool loops behind `cabida doctor --live`."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import permutations

from cabida.cli.doctor_checks import Check
from cabida.core.conversation import Json
from cabida.core.errors import CabidaError, RequestRejected, UpstreamError
from cabida.core.money import usd
from cabida.fleet import billing
from cabida.fleet.deployment import Deployment
from cabida.fleet.routes import Fleet, Route
from cabida.fleet.snapshot import FREE
from cabida.pipeline.call import Call
from cabida.pipeline.result import Result
from cabida.pipeline.runner import Pipeline

MAX_OUTPUT_TOKENS = 1024
INPUT_PER_TURN = 2000
"""Room for a provider's hidden tool prompt at first, and then for each reply and its results."""
_OPENING = (
    {"role": "system", "content": "Use the tool for every fact. Be brief."},
    {"role": "user", "content": "What is the weather in Lima?"},
)
_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_WEATHER = {"name": "weather", "description": "Today's weather in a city.", "parameters": _CITY}
_GO_ON = "The station in Lima is closed. Call the tool again, for Callao."
_ENOUGH = "19 °C and cloudy."


@dataclass(frozen=True)
class ToolLoop:
    turns: tuple[Deployment, ...]
    """Who is asked each time. All but the last should call the tool."""

    @property
    def alone(self) -> bool:
        return len(set(self.turns)) == 1

    def __str__(self) -> str:
        return " > ".join(
            deployment.name for deployment in (self.turns[:1] if self.alone else self.turns)
        )


@dataclass(frozen=True)
class CostEstimate:
    requests: int
    most_usd: float
    unpriced: tuple[str, ...]
    """Deployments that `most_usd` leaves out, though they may charge."""

    @property
    def free(self) -> bool:
        return not (self.most_usd or self.unpriced)


class SmokeTest:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._loops = _plan_loops(pipeline.fleet)
        self.spent_usd = 0.0

    async def estimate(self) -> CostEstimate:
        turns = [turn for loop in self._loops for turn in enumerate(loop.turns)]
        for deployment in self._pipeline.fleet.deployments.values():
            # Its price may depend on which model it says it serves.
            with suppress(CabidaError):
                await deployment.refresh()
        nanos = 0
        unpriced = []
        for turn, deployment in turns:
            if (snapshot := deployment.snapshot).envelope.price:
                sizes = _max_input(turn), MAX_OUTPUT_TOKENS
                nanos += billing.max_cost(snapshot, deployment.engine.name, {}, *sizes)
            elif deployment.takes_key:
                # An endpoint that takes a key is presumed to charge.
                unpriced.append(deployment.name)
        return CostEstimate(len(turns), usd(nanos) or 0.0, tuple(dict.fromkeys(unpriced)))

    async def run(self) -> AsyncIterator[Check]:
        if not self._loops:
            yield Check("warning", "live", "no deployment is configured, so nothing was tried")
        unfit: set[Deployment] = set()
        for loop in self._loops:
            if failed := next(
                (deployment for deployment in loop.turns if deployment in unfit), None
            ):
                reason = f"not tried, since {failed.name} did not finish a loop alone"
                yield Check("warning", str(loop), reason)
                continue
            check = await self._run_loop(loop)
            if loop.alone and check.status != "ok":
                unfit.update(loop.turns)
            yield check

    async def _run_loop(self, loop: ToolLoop) -> Check:
        messages: list[Json] = list(_OPENING)
        done = "finished a tool loop" if loop.alone else "a tool loop moved and came back"
        check = Check("ok", str(loop), done)
        changes = []
        for turn, deployment in enumerate(loop.turns):
            try:
                result = await self._ask(deployment, messages, turn)
            except CabidaError as error:
                check = _report_error(loop, turn, error)
                break
            self.spent_usd += result.cost_usd or 0
            changes += [f"{deployment.name}: {change}" for change in result.changes]
            (choice,) = result.body["choices"]
            calls = choice["message"].get("tool_calls")
            left = len(loop.turns) - turn - 1
            if left and not calls:
                cut = " within its output cap" * (choice.get("finish_reason") == "length")
                silent = f"{deployment.name} answered, but did not call the tool{cut}"
                check = Check("warning", str(loop), f"{silent}, so the rest was not tried")
                break
            content = _GO_ON if left > 1 else _ENOUGH
            messages.append(choice["message"])
            messages += [
                {"role": "tool", "tool_call_id": call.get("id"), "content": content}
                for call in calls or ()
            ]
        return replace(check, changes=tuple(dict.fromkeys(changes)))

    async def _ask(self, deployment: Deployment, messages: Sequence[Json], turn: int) -> Result:
        route = Route(deployment.name, [deployment])
        tools = [{"type": "function", "function": _WEATHER}]
        body = {"messages": list(messages), "tools": tools, "max_tokens": MAX_OUTPUT_TOKENS}
        # A repair is a request more than the stated cost covers.
        checks = None if deployment.snapshot.envelope.price is FREE else False
        call = Call(body=body, api="chat", route=route, purpose="doctor", check_tools=checks)
        verdict = (await self._pipeline.plan(call)).candidates[0]
        if (verdict.upper_bound or 0) > _max_input(turn):
            raise RequestRejected("The conversation grew beyond what its stated cost covers.")
        return await self._pipeline.run(call)


def _plan_loops(fleet: Fleet) -> list[ToolLoop]:
    """List a loop for each deployment alone, and for every failover that a route could make."""
    alone = [ToolLoop((deployment, deployment)) for deployment in fleet.deployments.values()]
    routes = [*fleet.routes.values()]
    if fleet.deployments and not fleet.config.routes:
        routes.append(fleet.resolve(None))
    pairs = dict.fromkeys(pair for route in routes for pair in permutations(route.deployments, 2))
    return alone + [ToolLoop((first, second, first)) for first, second in pairs]


def _max_input(turn: int) -> int:
    return INPUT_PER_TURN * (turn + 1)


def _report_error(loop: ToolLoop, turn: int, error: CabidaError) -> Check:
    message = f"turn {turn + 1}: {error.message}"
    # A deployment without tools or room is routed around, which is no fault.
    if isinstance(error, RequestRejected):
        return Check("warning", str(loop), message)
    status = UpstreamError.exit_status if isinstance(error, UpstreamError) else error.exit_status
    return Check("error", str(loop), message, exit_status=status)
