"""What macOS and Windows need, as far as Linux can show it. `tools/wine.py` runs the rest."""

import resource
import shutil
import ssl
import subprocess
import sys
import threading
import tomllib
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.markers import Marker

from cabida import programs, tls, workers
from cabida.cli.common import expand_wildcards
from cabida.cli.serve import serve
from cabida.core.errors import ConfigError
from cabida.server.process import raise_open_files_limit
from cabida.store.database import Database, DatabaseError
from cabida.tokenizers import published, vocabularies
from cabida.upstream.endpoint import Connections

ROOT = Path(__file__).parents[1]
NODE_SHIM = (
    'CALL :find_dp0\r\n{}\r\nIF EXIST "%dp0%\\node.exe" (\r\n)\r\n'
    'title %COMSPEC% & "%_prog%" --no-warnings "%dp0%\\modules\\cli.js" %*\r\n'
)


@pytest.fixture
def windows(monkeypatch, tmp_path):
    """A folder that is all of PATH, on what says that it is Windows."""
    (tmp_path / "bin").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(sys, "platform", "win32")
    return tmp_path / "bin"


@pytest.mark.parametrize(
    ("system", "machine", "tags"),
    [
        ("darwin", "x86_64", ("macosx", "x86_64", "universal2")),
        ("darwin", "arm64", ("macosx", "arm64", "universal2")),
        ("win32", "AMD64", ("win_", "amd64")),
        ("win32", "ARM64", ("win_", "arm64")),
    ],
)
def test_the_first_install_needs_no_compiler(system, machine, tags):
    packages = tomllib.loads((ROOT / "uv.lock").read_text())["package"]
    facts = {"sys_platform": system, "platform_machine": machine, "python_full_version": "3.13.0"}
    wanted = [{"name": "cabida", "extra": ["offline", "images"]}]
    wheels = {}
    while wanted:
        need = wanted.pop()
        if "marker" in need and not Marker(need["marker"]).evaluate(facts):
            continue
        (package,) = (
            each
            for each in packages
            if each["name"] == need["name"] and need.get("version") in (None, each["version"])
        )
        wheels[package["name"]] = [wheel["url"] for wheel in package.get("wheels", ())]
        wanted += package.get("dependencies", ())
        for extra in need.get("extra", ()):
            wanted += package["optional-dependencies"][extra]

    def fits(wheel):
        return "none-any" in wheel or (tags[0] in wheel and any(tag in wheel for tag in tags[1:]))

    # Both are plain Python.
    assert {name for name in wheels if not any(map(fits, wheels[name]))} == {"cabida", "pyvips"}


async def test_without_tiktoken_its_vocabularies_are_absent_and_say_why(monkeypatch):
    monkeypatch.setitem(sys.modules, "tiktoken", None)
    monkeypatch.setattr(vocabularies, "_downloads", {})

    assert vocabularies.load_copy("o200k_base") is None
    assert "Windows on ARM" in await vocabularies.why_absent("o200k_base")


def test_a_vocabulary_is_found_in_a_hub_cache_without_links(monkeypatch, tmp_path):
    file, data = published.find_copy("cl100k_base")
    monkeypatch.setitem(published.FILES, "cl100k_base", (file._replace(package=None),))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    assert published.find_copy("cl100k_base") is None

    folder = tmp_path / "models--a--b/snapshots/123/original"
    folder.mkdir(parents=True)
    (folder / "tokenizer.model").write_bytes(data)

    assert published.find_copy("cl100k_base")[1] == data


@pytest.fixture
def https_server(tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.end_headers()

    if not shutil.which("openssl"):
        pytest.skip("openssl makes the certificate")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def find_on_macos(monkeypatch):
    import truststore  # noqa: F401 - it picks its system as it is imported

    def find():
        tls.find_system_context.cache_clear()
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", "darwin")
            return tls.find_system_context()

    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    yield find
    tls.find_system_context.cache_clear()


async def test_upstreams_are_verified_by_the_systems_store(find_on_macos, https_server, tmp_path):
    context = find_on_macos()
    async with Connections().session as session:
        with pytest.raises(ssl.SSLCertVerificationError):
            await session.get(https_server)

        context.load_verify_locations(tmp_path / "cert.pem")

        assert (await session.get(https_server)).status == 204


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_stated_certificates_are_left_to_python(find_on_macos, monkeypatch, variable):
    monkeypatch.setenv(variable, "company")

    assert find_on_macos() is None


def test_the_open_files_limit_rises_as_far_as_the_kernel_allows(monkeypatch):
    granted = []

    def set_limit(_, limits):
        if limits[0] > 10_240:
            raise ValueError("current limit exceeds maximum limit")
        granted.append(limits[0])

    monkeypatch.setattr(resource, "getrlimit", lambda _: (256, resource.RLIM_INFINITY))
    monkeypatch.setattr(resource, "setrlimit", set_limit)

    raise_open_files_limit()

    assert granted == [10_240]


async def test_a_parent_enforces_the_memory_limit_where_the_kernel_does_not(monkeypatch):
    monkeypatch.setattr(workers, "KERNEL_LIMITS_MEMORY", False)
    pool = workers.WorkerPool(eval, processes=1, seconds=30)
    # Linux does not count a shared mapping against this kind of limit.
    pool.limits = workers.ProcessLimits(seconds=30, memory_bytes=2**27, counts_mapped_files=False)
    hold = (
        "(lambda m: [[m.write(b'x' * 2**20) for _ in range({0})], __import__('time').sleep({1})])"
        "(__import__('mmap').mmap(-1, {0} << 20)) and 'done'"
    )

    assert await pool.run(hold.format(8, 0.1)) == "done"
    assert await pool.run(hold.format(130, 20)) is None


def test_wildcards_are_expanded_on_windows_alone(windows, monkeypatch):
    for name in ("b.png", "a[1].png", "a1.png"):
        Path(name).touch()

    assert expand_wildcards(["*.png"]) == ["a1.png", "a[1].png", "b.png"]
    assert expand_wildcards(["a[1].png", "*.tif"]) == ["a[1].png", "*.tif"]
    monkeypatch.setattr(sys, "platform", "linux")
    assert expand_wildcards(["*.png"]) == ["*.png"]


def test_workers_are_refused_on_windows(windows):
    with pytest.raises(ConfigError, match="Leave out --workers"):
        serve(workers=2)


def test_a_program_is_found_by_its_suffix_and_never_in_the_working_folder(windows):
    for file in (Path("az.exe"), windows / "az"):
        file.touch()
    assert programs.find_program("az") is None

    (windows / "az.cmd").touch()

    assert programs.find_program("az") == str(windows / "az.cmd")


def test_npms_shims_are_run_without_cmd(windows):
    (windows / "node.exe").touch()
    (windows / "pi.cmd").write_text(NODE_SHIM.format(""))
    (windows / "claude.cmd").write_text('CALL :find_dp0\r\n"%dp0%\\modules\\c.exe"   %*\r\n')
    (windows / "own.cmd").write_text(NODE_SHIM.format("@SET MODE=1"))
    text = '"a" & %PATH%\nb'

    node, script = str(windows / "node.exe"), str(windows / "modules/cli.js")
    assert programs.spell_command(["pi", text]) == [node, "--no-warnings", script, text]
    assert programs.spell_command(["claude", text]) == [str(windows / "modules/c.exe"), text]
    assert "cmd.exe" in programs.spell_command(["own"])


def test_a_batch_files_arguments_stay_text():
    line = programs.spell_batch_command(["az.cmd", "--x", 'a" & b', "c d\\", ""])

    assert line.endswith(r'/c "az.cmd --x "a"" & b" "c d\\" """')
    with pytest.raises(OSError, match="line break"):
        programs.spell_batch_command(["az.cmd", "a\nb"])
    with pytest.raises(OSError, match="with %"):
        programs.spell_batch_command(["az.cmd", "%PATH%"])


@pytest.mark.database
def test_a_silent_postgresql_is_hung_up_on_as_windows_needs(postgres, monkeypatch):
    database = Database(postgres.database())
    monkeypatch.setattr("cabida.store.hang_up.sys", SimpleNamespace(platform="win32"))
    with closing(database):
        with database.transaction() as connection:
            connection.exec_driver_sql("SELECT 1")
        with pytest.raises(DatabaseError), database.transaction() as connection:
            threading.Timer(0.05, database.hang_up).start()
            connection.exec_driver_sql("SELECT pg_sleep(20)")
        with database.transaction() as connection:
            assert connection.exec_driver_sql("SELECT 2").scalar() == 2
