"""Whether the real agents wait for a model that is silent for minutes before its first token.

python -m benchmarks.slow_model [SECONDS [CASE...]]

All cases run at once, each on a scripted llama.cpp of its own. A case is `run:AGENT` or
`serve:AGENT`. An agent has waited if it gives the answer, and dropped no request.
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from cabida.agents.launcher import AGENTS
from tests.support.agents.desk import HEADLESS, Desk
from tests.support.agents.model import DONE, NAME, Model
from tests.support.gateway import CABIDA, gateway_process, write_config
from tests.support.programs import qwen3_vocabulary

SECONDS = 660
CASES = (*(f"run:{agent}" for agent in AGENTS), "serve:codex", "serve:qwen")
MAX_OVERRUN_SECONDS = 400


class SlowModel(Model):
    """Sends nothing for `seconds`, not even headers or progress, until it has answered once."""

    def __init__(self, seconds):
        super().__init__()
        self.seconds, self.hung_up, self.default = seconds, [], self._wait_and_answer
        settings = {"n_ctx": self.window}
        self.paths["/props"] = {"default_generation_settings": settings, "model_alias": NAME}

    async def _wait_and_answer(self, seen):
        began = time.monotonic()
        try:
            await asyncio.sleep(self.seconds)
        except asyncio.CancelledError:
            self.hung_up.append(round(time.monotonic() - began))
            raise
        self.seconds = 0
        return self._answer(seen)


def run_case(seconds, case):
    surface, agent = case.split(":")
    with tempfile.TemporaryDirectory() as folder, SlowModel(seconds) as model:
        desk = Desk(Path(folder))
        if agent == "aider":
            model.steps.append(DONE)  # It offers no tools, and would be given a summary.
        local = {"engine": "llama.cpp", "base_url": model.url, "tokenizer": qwen3_vocabulary()}
        config = {"deployments": {"local": local}, "routes": {"auto": {"deployments": ["local"]}}}
        run = partial(desk.run, timeout=seconds + MAX_OVERRUN_SECONDS)
        began = time.monotonic()
        try:
            if surface == "run":
                desk.install(agent)
                path = write_config(desk.project, **config)
                done = run(*CABIDA, "run", agent, "--config", path, "--", *HEADLESS[agent])
            else:
                with gateway_process(desk.project, **config) as served:
                    desk.point(agent, served.url)
                    done = run(agent, *HEADLESS[agent])
        except subprocess.TimeoutExpired:
            return False, f"{case}: still running; requests were dropped after {model.hung_up} s"
        ends = [record.status for record in desk.records()]
        waited = (done.returncode, DONE in done.stdout, {*ends}) == (0, True, {"answered"})
        said = f"exit {done.returncode} after {time.monotonic() - began:.0f} s, requests {ends}"
        if not waited:
            said += f", dropped after {model.hung_up} s\n{done.stdout[-500:]}{done.stderr[-1000:]}"
        return waited, f"{case}: {'waited' if waited else 'FAILED'}, {said}"


def main(seconds=SECONDS, *cases):
    cases = cases or CASES
    with ThreadPoolExecutor(len(cases)) as threads:
        results = list(threads.map(partial(run_case, float(seconds)), cases))
    print(*(said for _, said in results), sep="\n")
    return not all(waited for waited, _ in results)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
