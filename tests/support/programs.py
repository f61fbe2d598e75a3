"""Real servers on loopback: llama.cpp, Ollama, PostgreSQL and Valkey."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from tests.support import program_cache
from tests.support.agents import installer
from tests.support.markers import COSTLY, require_marker
from tests.support.models import hollow_model, model_server
from tests.support.models import ollama_server as ollama
from tests.support.needs import missing
from tests.support.processes import accepts, answers, eventually, free_port, running

SMOL = model_server.MODELS["chat"]
HOLLOW = hollow_model.NAME


@dataclass
class Server:
    url: str
    process: subprocess.Popen


def _obtained(what, fetch):
    try:
        return fetch()
    except Exception as error:
        missing(f"{what} could not be installed: {error}")


def _program(name):
    return _obtained(name, lambda: program_cache.program(name))


def geckodriver():
    return _program("geckodriver")


def node():
    return _program("node")


def coding_agent(name):
    require_marker(name, "agent")
    return _obtained(name, lambda: installer.executable(name))


def npm_package(name, version):
    require_marker(name, "slow", COSTLY)
    return _obtained(name, lambda: program_cache.npm_package(name, version))


def hollow_weights(vocabulary, architecture="llama"):
    _program("llama-server" if architecture == "llama" else "ollama")
    return _obtained(vocabulary, lambda: hollow_model.weights(vocabulary, architecture))


def qwen3_vocabulary():
    return _obtained("Qwen3's vocabulary", hollow_model.vocabulary_folder)


@contextmanager
def llama_server(*flags, kind="chat", port=None):
    port = port or free_port()
    command = _obtained("llama.cpp", lambda: model_server.command(kind, port, *map(str, flags)))
    with running(command, answers(f"http://127.0.0.1:{port}/health")) as process:
        yield Server(f"http://127.0.0.1:{port}/v1", process)


@contextmanager
def hollow_llama_server(*flags):
    """Qwen3's vocabulary and template with no knowledge, as `HOLLOW`. It answers in one word."""
    port = free_port()
    command = _obtained("a hollow Qwen3", lambda: hollow_model.command(port, *flags))
    with running(command, answers(f"http://127.0.0.1:{port}/health")) as process:
        yield Server(f"http://127.0.0.1:{port}/v1", process)


@contextmanager
def ollama_server(window, kind="chat"):
    """Serves the model as `smol`."""
    _program("ollama")
    weights = _obtained(kind, lambda: model_server.model_folder(kind)) / "model.gguf"
    with ollama.served(window) as server:
        server.create("smol", weights)
        yield server


@contextmanager
def valkey_server(*flags, port=None):
    port = port or free_port()
    command = [_program("valkey-server"), "--port", str(port), "--bind", "127.0.0.1", "--save", ""]
    with running([*command, *map(str, flags)], accepts(port)) as process:
        yield Server(f"redis://127.0.0.1:{port}/0", process)


@contextmanager
def valkey_cluster(size=3):
    """Primaries that share the slots out. Gives the first."""
    import redis

    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        buses = [free_port() for _ in range(size)]
        flags = ("--cluster-enabled", "yes", "--cluster-node-timeout", 3000, "--dir", folder)
        servers = [
            stack.enter_context(
                valkey_server(*flags, "--cluster-port", bus, "--cluster-config-file", f"{bus}.conf")
            )
            for bus in buses
        ]
        nodes = [stack.enter_context(redis.Redis.from_url(server.url)) for server in servers]
        first = "127.0.0.1", urlsplit(servers[0].url).port, buses[0]
        for number, node in enumerate(nodes):
            slots = 16384 * number // size, 16384 * (number + 1) // size - 1
            node.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            node.execute_command("CLUSTER", "MEET", *first)
        eventually(lambda: all(node.cluster("INFO")["cluster_state"] == "ok" for node in nodes))
        yield servers[0]


@contextmanager
def pgbouncer(database):
    """Pools two connections to `database` in transaction mode. Gives the address to use instead."""
    require_marker("PgBouncer", "database")
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        missing("PgBouncer is not installed")
    address, port = urlsplit(database), free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "users").write_text('"cabida" ""\n')
        Path(folder, "pool.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={address.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        user = "nobody" if os.geteuid() == 0 else None
        with running([program, "pool.ini"], accepts(port), cwd=folder, user=user):
            yield f"postgresql://cabida@127.0.0.1:{port}{address.path}"


class Postgres:
    """A cluster that can be stopped and started again. `database()` gives a new, empty one."""

    def __enter__(self):
        self.bin = _program("postgres").parent
        self._port = free_port()
        self._count = 0
        self._folder = Path(tempfile.mkdtemp())
        self._as = {"cwd": self._folder}
        if os.geteuid() == 0:
            shutil.chown(self._folder, "nobody")
            self._as["user"] = "nobody"
        self._as["env"] = {"PATH": os.environ["PATH"], "LC_ALL": "C"}
        self._run("initdb", "-D", "data", "-U", "cabida", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self._folder)

    def _run(self, name, *arguments, check=True):
        done = subprocess.run([self.bin / name, *arguments], capture_output=True, **self._as)
        assert not (check and done.returncode), done.stderr.decode()

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k {self._folder} -F"
        self._run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-D", "data", "-m", "fast", check=False)

    @contextmanager
    def frozen(self):
        """Every process is stopped, while the kernel goes on taking connections and bytes."""
        first = psutil.Process(int((self._folder / "data/postmaster.pid").read_text().split()[0]))
        first.suspend()
        family = [first, *first.children()]
        try:
            for each in family:
                with suppress(psutil.NoSuchProcess):
                    each.suspend()
            yield
        finally:
            for each in family:
                with suppress(psutil.NoSuchProcess):
                    each.resume()

    def database(self):
        self._count += 1
        name = f"ledger{self._count}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self._port), "-U", "cabida", name)
        return f"postgresql://cabida@127.0.0.1:{self._port}/{name}"
