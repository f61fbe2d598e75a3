"""The jobs that `tools/wine.py` runs with Windows's Python. A scripted upstream is the model."""

import asyncio
import csv
import io
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import chdir, closing, contextmanager
from pathlib import Path

import httpx2
import openpyxl

import cabida
from cabida.client.journal import Journal
from cabida.workers import ProcessLimits, WorkerPool
from tests.support.listings.artwork import landscape
from tests.support.listings.samples import listing
from tests.support.upstream import Events, Scripted, chunk, completion

HOME = Path(sys.executable).parent
CABIDA = [sys.executable, "-m", "cabida"]
PAGES = ("", "live", "conversations", "requests", "spend", "models", "inspector", "drafts", "rules")
ONE_LINE = ["two words", 'say "hi" & echo no', "!PATH! ^ | > x", "C:\\a b\\", "", "añ日*"]
# Under Wine 8, Node.js cannot connect a socket that has TCP's keep-alive turned on.
NO_KEEP_ALIVE = "require('net').Socket.prototype.setKeepAlive = function () { return this; };"
STAND_IN = """#!/usr/bin/env node
const fs = require("fs"), env = process.env;
fs.writeFileSync("arguments.json", JSON.stringify(process.argv.slice(2)));
process.on("SIGINT", () => ask().then(() => process.exit(9)));
const ask = () => fetch(env.OPENAI_BASE_URL + "/chat/completions", {
  method: "POST",
  headers: {authorization: "Bearer " + env.OPENAI_API_KEY, "content-type": "application/json"},
  body: JSON.stringify({model: env.OPENAI_MODEL, messages: [{role: "user", content: "Hi"}]}),
}).then((reply) => reply.text());
if (process.argv.includes("wait")) setTimeout(() => {}, 60000);
else ask().then(() => { process.exitCode = Number(env.STATUS); });
"""


def cli(*arguments, status=0, **variables):
    done = subprocess.run(
        [*CABIDA, *arguments],
        env=os.environ | variables,
        input="",
        capture_output=True,
        encoding="utf-8",
        timeout=180,
    )
    assert done.returncode == status and "Traceback" not in done.stderr, done
    return done


@contextmanager
def started(*arguments):
    """Start a command in a console of its own, so that a Ctrl-C there reaches nothing else."""
    with subprocess.Popen(
        [*CABIDA, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        creationflags=subprocess.CREATE_NO_WINDOW,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def press_ctrl_c(process):
    press = (
        "import ctypes; k = ctypes.windll.kernel32; k.FreeConsole(); "
        f"assert k.AttachConsole({process.pid}); k.SetConsoleCtrlHandler(None, True); "
        f"assert k.GenerateConsoleCtrlEvent({signal.CTRL_C_EVENT}, 0)"
    )
    subprocess.run([sys.executable, "-c", press], check=True, input=b"", capture_output=True)


def configure(upstream, **more):
    model = {"base_url": upstream.url, "model": "scripted", "served_context_window": 128_000}
    Path("cabida.yaml").write_text(json.dumps({"deployments": {"local": model | more}}))


def make_shim(script, name):
    """Have npm's own code write the `.cmd` file, as `npm install -g` does."""
    writer = HOME / "node_modules/npm/node_modules/cmd-shim"
    write = "require(process.argv[1])(process.argv[2], process.argv[3])"
    command = [HOME / "node.exe", "-e", write, writer, script, Path("bin", name).absolute()]
    subprocess.run(command, check=True, input=b"", capture_output=True)


def install_stand_in():
    Path("agent.js").write_text(STAND_IN)
    make_shim(Path("agent.js").absolute(), "qwen")


def read_arguments():
    return json.loads(Path("arguments.json").read_text("utf-8"))


def count(upstream):
    Path("text.txt").write_text("Añade 日本語, por favor.", "utf-8")
    counted = cli("count", "text.txt", "--model", "gpt-4o", "--json").stdout
    assert '"tiktoken"' in counted, counted


def doctor(upstream):
    upstream.paths["/v1/models"] = {"data": [{"id": "scripted"}]}
    assert "local" in cli("doctor").stdout


def draft(upstream):
    for number, name in enumerate(("fox [1].png", "búho.PNG")):
        Path(name).write_bytes(landscape(number, 800, 1000).pngsave_buffer())
    answer = json.dumps({"stop_reason": None} | listing())
    upstream.default = completion(answer, prompt_tokens=1000)
    cli("draft", "etsy", "*.png", "--prompt", "*", "--export", "out.xlsx")
    cells = str(list(openpyxl.load_workbook("out.xlsx").active.values))
    assert len(upstream.calls) == 2 and "fox [1]" in cells and "búho" in cells, cells


def library_log_why(upstream):
    with cabida.SyncCabida("cabida.yaml") as gate:
        assert gate.run("Hi", model="local").text == "Hello."
        with gate.stream_text("Hi", model="local") as stream:
            assert "".join(stream) == "Hello."
    assert len(cli("log", "--json").stdout.splitlines()) == 2
    assert "local" in cli("why", "last").stdout
    cli("ledger", "backup", "copy.db")


def resume(upstream):
    def run_job():
        with cabida.SyncCabida("cabida.yaml") as gate:
            return list(gate.map(["a", "b"], model="local", resume="job.jsonl"))

    assert len(run_job()) == len(run_job()) == len(upstream.calls) == 2
    with closing(Journal(Path("job.jsonl"))):
        try:
            run_job()
        except cabida.ConfigError as error:
            assert "in use" in error.message
        else:
            raise AssertionError("two jobs shared one file")


def serve_and_keys(upstream):
    assert "one process" in cli("serve", "--workers", "2", status=2).stderr
    key = json.loads(cli("keys", "add", "李", "--admin", "--json").stdout)["key"]
    with started("serve", "--port", "0") as gateway:
        found = (re.search(r"console at (\S+)", line) for line in gateway.stdout)
        http = httpx2.Client(base_url=next(filter(None, found))[1], trust_env=False, timeout=60)
        body = {"model": "local", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
        assert http.post("v1/chat/completions", json=body).status_code == 401
        http.headers["authorization"] = f"Bearer {key}"
        assert "[DONE]" in http.post("v1/chat/completions", json=body).text
        for page in (*PAGES, "health", "metrics"):
            assert http.get(page, follow_redirects=True).status_code == 200, page
        press_ctrl_c(gateway)
        assert gateway.wait(60) == 0, gateway.stdout.read()
    spend = cli("spend", "--csv").stdout
    assert "李" in spend and all(csv.reader(io.StringIO(spend))), spend
    cli("keys", "revoke", "李")


def key_command(upstream):
    Path("bin/vault.cmd").write_text(f'@"{sys.executable}" "%~dp0vault.py" %*\n')
    Path("bin/vault.py").write_text(
        "import json, sys; json.dump(sys.argv[1:], open('arguments.json', 'w')); print('sk-12345')"
    )
    configure(upstream, api_key_command=["vault", *ONE_LINE])
    with cabida.SyncCabida("cabida.yaml") as gate:
        gate.run("Hi", model="local")
    assert upstream.calls[0].headers["authorization"] == "Bearer sk-12345"
    assert read_arguments() == ONE_LINE, read_arguments()


def run_stand_in(upstream):
    install_stand_in()
    arguments = [*ONE_LINE, "5% of %PATH%", "two\nlines"]
    for status in (7, 0xC000013A):
        cli("run", "qwen", "--", *arguments, status=status, STATUS=str(status))
        assert read_arguments() == arguments, read_arguments()
    assert len(upstream.calls) == 2


def run_ctrl_c(upstream):
    install_stand_in()
    with started("run", "qwen", "--", "wait") as run:
        while not Path("arguments.json").exists():
            assert run.poll() is None, run.stdout.read()
            time.sleep(0.1)
        time.sleep(1)
        press_ctrl_c(run)
        assert run.wait(90) == 9, run.stdout.read()
    assert len(upstream.calls) == 1, "the gateway must outlive the Ctrl-C"


def run_qwen(upstream):
    package = HOME.parent / "agent/node_modules/@qwen-code/qwen-code"
    make_shim(package / json.loads((package / "package.json").read_bytes())["bin"]["qwen"], "qwen")
    arguments = json.dumps({"file_path": str(Path("note.txt").absolute()), "content": "written"})
    call = {"index": 0, "id": "call_1", "function": {"name": "write_file", "arguments": arguments}}
    calling = chunk(finish="tool_calls")
    calling["choices"][0]["delta"] = {"tool_calls": [call | {"type": "function"}]}
    upstream.will(Events([calling, b"data: [DONE]\n\n"]))
    done = cli("run", "qwen", "--", "--yolo", "-p", "Write a note.")
    assert "Hello." in done.stdout and Path("note.txt").read_text() == "written"


def memory_limit(upstream):
    workers = WorkerPool(eval, processes=1, seconds=60)
    workers.limits = ProcessLimits(seconds=60, memory_bytes=200 * 2**20)
    hold = "[b'x' * {} * 2**20, __import__('time').sleep(2), 'done'][-1]"
    assert asyncio.run(workers.run(hold.format(10))) == "done"
    assert asyncio.run(workers.run(hold.format(300))) is None


JOBS = (
    *(count, doctor, draft, library_log_why, resume, serve_and_keys, key_command),
    *(run_stand_in, run_ctrl_c, run_qwen, memory_limit),
)


def passes(job) -> bool:
    with (
        tempfile.TemporaryDirectory(" añ", ignore_cleanup_errors=True) as folder,
        chdir(folder),
        Scripted() as upstream,
    ):
        Path("bin").mkdir()
        os.environ.update(PATH=f"{folder}\\bin;{HOME}", XDG_STATE_HOME=folder)
        Path("wine.cjs").write_text(NO_KEEP_ALIVE)
        os.environ["NODE_OPTIONS"] = f'--require "{Path("wine.cjs").absolute().as_posix()}"'
        configure(upstream)
        try:
            job(upstream)
        except Exception:
            traceback.print_exc()
            return False
    return True


def main() -> int:
    os.environ.update(CABIDA_DOWNLOAD_VOCABULARIES="0", NO_PROXY="127.0.0.1", DO_NOT_TRACK="1")
    named = {job.__name__: job for job in JOBS}
    failed = False
    for name in sys.argv[1:] or named:
        passed = passes(named[name])
        print("passed" if passed else "FAILED", name, flush=True)
        failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
