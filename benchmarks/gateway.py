"""CPU, added latency and memory of cabida, the LiteLLM proxy, SMG and a bare forwarder.

python -m benchmarks.gateway [cabida] [forwarder] [litellm] [smg]
"""

import asyncio
import json
import sys
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path

from benchmarks import load, peers
from tests.support.processes import answers, free_port

TARGETS = {"1 KB request": 30, "next turn of 400 KB": 25, "200-chunk stream": 30}
# LiteLLM is sent a part of the same requests, because it takes so much longer over each.
LITELLM_SHARE = 5


@contextmanager
def litellm(upstream):
    parameters = {"model": "openai/gpt-4o", "api_base": f"{upstream.url}/v1", "api_key": "unused"}
    entry = {"model_name": "auto", "litellm_params": parameters}
    config = {
        "model_list": [
            entry | {"model_info": {"id": name, "max_input_tokens": 8_000_000}}
            for name in ("cheap", "dear")
        ],
        "router_settings": {"enable_pre_call_checks": True},
        "general_settings": {"master_key": load.KEY},
    }
    program, port = peers.python("litellm-proxy").with_name("litellm"), free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.yaml").write_text(json.dumps(config))
        command = [program, "--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port)]
        ready = answers(f"http://127.0.0.1:{port}/health/liveliness")
        with load.started(command, port, ready, cwd=folder, env=peers.environment()) as target:
            yield target


@contextmanager
def smg(*upstreams, policy=("round_robin",)):
    """A router written in Rust, which counts and records nothing."""
    program, port = peers.python("smg").with_name("smg"), free_port()
    command = [program, "launch", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]
    command += ["--worker-urls", *(upstream.url for upstream in upstreams)]
    command += ["--policy", *policy, "--log-level", "warn"]
    command += ["--history-backend", "none", "--disable-tokenizer-autoload"]
    ready = answers(f"http://127.0.0.1:{port}/readiness")
    with load.started(command, port, ready, env=peers.environment()) as target:
        yield target


def workloads():
    bodies = load.Bodies()
    return {
        "1 KB request": load.lanes_of(bodies.small(6000)),
        "next turn of 400 KB": [bodies.conversation(51) for _ in range(load.CONNECTIONS)],
        "200-chunk stream": load.lanes_of(bodies.small(408, pause=0.001)),
        "the same, 20 ms apart": load.lanes_of(bodies.small(88, pause=0.02)),
    }


async def measure(target, work, share=1):
    """For each workload: CPU per request, and latency at p50 and p99, in milliseconds."""
    results = {}
    async with load.session() as client:
        for name, lanes in work.items():
            # The first request of each connection is the conversation's first sight, or a warm-up.
            await load.send_all(client, target, [lane[:1] for lane in lanes])
            before = target.cpu_seconds()
            timed = [lane[1 : 1 + len(lane) // share] for lane in lanes]
            times = await load.send_all(client, target, timed)
            cpu = (target.cpu_seconds() - before) / len(times)
            results[name] = [
                1000 * each for each in (cpu, times[len(times) // 2], times[len(times) * 99 // 100])
            ]
    return results


def main():
    warnings.simplefilter("ignore", ResourceWarning)
    proxies = {
        "forwarder": lambda upstream: load.scripted("forwarder", upstream.url),
        "cabida": load.cabida,
        "litellm": litellm,
        "smg": smg,
    }
    work, results = workloads(), {}
    print(f"{'':10}{'':22}{'CPU ms':>8}{'+p50 ms':>9}{'+p99 ms':>9}")
    with load.scripted("upstream") as upstream:
        direct = asyncio.run(measure(upstream, work))
        for name in sys.argv[1:] or proxies:
            with proxies[name](upstream) as target:
                idle = target.megabytes()
                share = LITELLM_SHARE if name == "litellm" else 1
                results[name] = asyncio.run(measure(target, work, share))
                for case, (cpu, p50, p99) in results[name].items():
                    added = f"{p50 - direct[case][1]:9.1f}{p99 - direct[case][2]:9.1f}"
                    print(f"{name:10}{case:22}{cpu:8.2f}{added}")
                print(
                    f"{name:10}memory: {idle:.0f} MB idle, {target.megabytes():.0f} MB after",
                    flush=True,
                )
    missed = False
    for case in work if {"cabida", "litellm"} <= results.keys() else ():
        ratio, wanted = results["litellm"][case][0] / results["cabida"][case][0], TARGETS.get(case)
        missed |= ratio < (wanted or 0)
        verdict = wanted and f" (target {wanted}: {'met' if ratio >= wanted else 'MISSED'})"
        print(f"{case}: {ratio:.1f} times less CPU than LiteLLM{verdict or ''}")
    for case in work if {"cabida", "smg"} <= results.keys() else ():
        print(f"{case}: {results['cabida'][case][0] / results['smg'][case][0]:.1f} times SMG's CPU")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
