import pytest

from tests.contracts.samples import Cli


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    return Cli(monkeypatch, capsys)
