"""A user's machine in a folder: an empty home, a project, and no way out but loopback."""

import json
import os
import random
import shutil
import signal
import subprocess
from contextlib import closing, suppress

from cabida.store.database import Database
from cabida.store.ledger import Ledger
from tests.support.gateway import CABIDA
from tests.support.processes import free_port
from tests.support.programs import coding_agent, node

TASK = "Read the ten notes, turn the colour in settings.txt from red to blue, and run a command."
NOTES = 10
_WORDS = "time year people way day thing world life hand part child eye place work week case"
_SWITCHED_ON = """DO_NOT_TRACK CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_TELEMETRY
DISABLE_AUTOUPDATER DISABLE_ERROR_REPORTING OPENCODE_PURE OPENCODE_DISABLE_AUTOUPDATE
OPENCODE_DISABLE_MODELS_FETCH OPENCODE_DISABLE_LSP_DOWNLOAD OPENCODE_DISABLE_DEFAULT_PLUGINS"""
QUIET_CODEX = """check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false
"""
HEADLESS = {
    "claude": ["-p", TASK, "--allowedTools", "Read", "Edit", "Bash"],
    "codex": ["exec", "-s", "danger-full-access", "--skip-git-repo-check", TASK],
    "opencode": ["run", TASK],
    "pi": ["-p", TASK],
    "qwen": ["--yolo", TASK],
    "cline": ["--act", TASK],
    "aider": [
        *("--no-check-update", "--no-analytics", "--no-show-release-notes", "--no-git"),
        *("--yes-always", "--message", TASK, "settings.txt"),
    ],
}


class Desk:
    def __init__(self, folder):
        self.home, self.project, self.bin = (folder / each for each in ("home", "project", "bin"))
        for each in (self.home, self.project, self.bin):
            each.mkdir()
        closed = f"http://127.0.0.1:{free_port()}"
        # Built from nothing, so that no key or address of the developer's can reach an agent.
        self.env = {
            "PATH": os.pathsep.join([str(self.bin), "/usr/bin", "/bin"]),
            "HOME": str(self.home),
            "PWD": str(self.project),
            "LANG": "C.UTF-8",
            **{name: os.environ[name] for name in ("PYTHONPATH",) if name in os.environ},
            **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), closed),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1,localhost"),
            **dict.fromkeys(_SWITCHED_ON.split(), "1"),
            "CLAUDE_CODE_MAX_RETRIES": "2",
            "npm_config_offline": "true",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }
        self.write(self.project / "settings.txt", "colour = red\n")

    def install(self, agent):
        (self.bin / agent).symlink_to(coding_agent(agent))
        if agent in ("pi", "qwen"):
            (self.bin / "node").symlink_to(node())
        if agent == "codex":
            (self.bin / "node").symlink_to(shutil.which("node"))
            self.write(self.home / ".codex/config.toml", QUIET_CODEX)

    def point(self, agent, address):
        """Install an agent, and point it at `cabida serve` as docs/clients.md says."""
        self.install(agent)
        if agent == "claude":
            self.env |= {"ANTHROPIC_BASE_URL": address, "ANTHROPIC_AUTH_TOKEN": "unused"}
            self.env["ANTHROPIC_MODEL"] = "auto"
        elif agent == "codex":
            provider = f'name = "cabida"\nbase_url = "{address}/v1"\nwire_api = "responses"\n'
            chosen = 'model = "auto"\nmodel_provider = "cabida"\n[model_providers.cabida]\n'
            self.write(self.home / ".codex/config.toml", QUIET_CODEX + chosen + provider)
        elif agent == "pi":
            provider = {"baseUrl": f"{address}/v1", "api": "openai-completions", "apiKey": "unused"}
            providers = {"cabida": provider | {"models": [{"id": "auto"}]}}
            self.write(self.home / ".pi/agent/models.json", {"providers": providers})
            self.env["PI_OFFLINE"] = "1"
        elif agent == "qwen":
            self.env |= {"OPENAI_BASE_URL": f"{address}/v1", "OPENAI_API_KEY": "unused"}
            self.env |= {"OPENAI_MODEL": "auto", "QWEN_USAGE_STATISTICS_ENABLED": "0"}
        elif agent == "cline":
            self.env |= {"CLINE_SESSION_BACKEND_MODE": "local", "CLINE_NO_AUTO_UPDATE": "1"}
            chosen = ["--provider", "openai-compatible", "--apikey", "unused", "--modelid", "auto"]
            self.run("cline", "auth", *chosen, "--baseurl", f"{address}/v1").check_returncode()
        else:
            provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{address}/v1"}}
            providers = {"cabida": provider | {"models": {"auto": {}}}}
            config = {"model": "cabida/auto", "provider": providers}
            self.write(self.project / "opencode.json", config)

    def write(self, path, content):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def start(self, *command, **options):
        piped = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        placed = {"cwd": self.project, "env": self.env, "text": True, "process_group": 0}
        return subprocess.Popen([*map(str, command)], **piped | placed | options)

    def run(self, *command, input=None, timeout=150):
        with self.start(*command, **({"stdin": subprocess.PIPE} if input else {})) as process:
            try:
                stdout, stderr = process.communicate(input, timeout=timeout)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def cabida_run(self, *arguments, input=None):
        return self.run(*CABIDA, "run", *arguments, input=input)

    def records(self):
        with closing(Database(f"sqlite:///{self.ledger}")) as database:
            return Ledger(database).newest(limit=1000)[::-1]

    @property
    def ledger(self):
        beside = self.project / "cabida.db"
        return beside if beside.exists() else self.home / ".local/state/cabida/cabida.db"

    @property
    def edited(self):
        return (self.project / "settings.txt").read_text() == "colour = blue\n"

    @property
    def ran_a_command(self):
        return (self.project / "ran.txt").exists()

    def long_task(self, agent):
        """Ten notes of about 3,700 tokens each, which no window of 32,768 holds together."""
        chance, steps = random.Random(0), []
        for number in range(NOTES):
            text = "\n".join([heading(number), *(_line(chance) for _ in range(142)), ""])
            steps.append(_read(agent, self.write(self.project / f"note{number}.txt", text)))
        return steps + self.short_task(agent)

    def write_large_file(self, agent):
        """Give the step that writes large.txt, of about 6,000 tokens, and the file's text."""
        chance, path = random.Random(1), self.project / "large.txt"
        text = "".join(f"{' '.join(_line(chance).split()[10:])}\n" for _ in range(410))
        return {
            "claude": ("Write", {"file_path": str(path), "content": text}),
            "codex": _command(agent, f"cat > large.txt <<'EOF'\n{text}EOF"),
            "opencode": ("write", {"filePath": str(path), "content": text}),
            "aider": f"large.txt\n```\n{text}```\n",
            "pi": ("write", {"path": str(path), "content": text}),
            "qwen": ("write_file", {"file_path": str(path), "content": text}),
            "cline": ("editor", {"path": str(path), "new_text": text}),
        }[agent], text

    def read_new_file(self, agent, name, text):
        """Write a file, and give the call with which the agent reads it."""
        return _read(agent, self.write(self.project / name, f"{text}\n"))

    def short_task(self, agent):
        path = self.project / "settings.txt"
        if agent == "aider":
            return ["settings.txt\n```\ncolour = blue\n```\n"]
        return [_read(agent, path), _edit(agent, path), _command(agent, "echo ran > ran.txt")]


def heading(number):
    return f"This is note {number}."


def _line(chance):
    """26 tokens in few bytes, since an agent that cuts a result goes by its bytes."""
    numbers = map(str, chance.sample(range(1000, 10_000), 3))
    return " ".join([*chance.choices(_WORDS.split(), k=10), *numbers])


def _command(agent, line):
    return {
        "claude": ("Bash", {"command": line}),
        "codex": ("exec_command", {"cmd": line}),
        "qwen": ("run_shell_command", {"command": line}),
        "cline": ("run_commands", {"commands": [line]}),
    }.get(agent, ("bash", {"command": line}))


def _read(agent, path):
    return {
        "claude": ("Read", {"file_path": str(path)}),
        "codex": _command(agent, f"cat {path.name}"),
        "opencode": ("read", {"filePath": str(path)}),
        "pi": ("read", {"path": str(path)}),
        "qwen": ("read_file", {"file_path": str(path)}),
        "cline": ("read_files", {"files": [{"path": str(path)}]}),
    }[agent]


def _edit(agent, path):
    # Codex will not put its `apply_patch` on PATH from a home in the temporary folder, but it
    # recognises the command in this form and applies the patch itself.
    patch = f"*** Begin Patch\n*** Update File: {path.name}\n@@\n-colour = red\n+colour = blue\n"
    return {
        "claude": ("Edit", {"file_path": str(path), "old_string": "red", "new_string": "blue"}),
        "codex": _command(agent, f"apply_patch <<'EOF'\n{patch}*** End Patch\nEOF"),
        "opencode": ("edit", {"filePath": str(path), "oldString": "red", "newString": "blue"}),
        "pi": ("edit", {"path": str(path), "edits": [{"oldText": "red", "newText": "blue"}]}),
        "qwen": ("edit", {"file_path": str(path), "old_string": "red", "new_string": "blue"}),
        "cline": ("editor", {"path": str(path), "old_text": "red", "new_text": "blue"}),
    }[agent]
