"""No guess at a prompt can be tested against the ledger, and replicas still hash alike."""

import pytest

from cabida.files import find_state_folder
from tests.support.gateway import ask, gateway
from tests.support.programs import valkey_server
from tests.support.team import A, B, keys, plain

pytestmark = pytest.mark.usefixtures("secrets")

SAID = [("system", "Be brief."), ("user", "738214"), ("assistant", "Yes."), ("user", "738215")]
BODY = ask(messages=[{"role": role, "content": content} for role, content in SAID])


@pytest.fixture
def hashes(tmp_path, upstream, monkeypatch):
    """Every hash that a new gateway, on the machine with this name, records of one request."""

    def record_on(machine, key=A, **config):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / machine))
        with gateway(tmp_path, deployments={"d": plain(upstream)}, keys=keys(), **config) as served:
            served.chat(BODY, **key)
            record = served.records()[-1]
        outline = record.details.outline
        found = {record.tip, record.frame, outline.rest, outline.opening, outline.system}
        found |= {part.mark for part in outline.parts} | set(record.marks.split()[2:-1])
        return found | {checkpoint[2] for checkpoint in outline.checkpoints}

    return record_on


def test_hashes_outlive_a_restart_and_are_unlike_another_machines_or_keys(hashes, tmp_path):
    own = hashes("one")
    secret = find_state_folder() / "secret"

    assert own == hashes("one")
    assert (len(own), own & hashes("two"), own & hashes("one", B)) == (14, set(), set())
    assert secret.stat().st_mode & 0o777 == 0o600
    assert not any(secret.read_bytes() in file.read_bytes() for file in tmp_path.glob("cabida.db*"))


@pytest.mark.database
def test_replicas_share_the_secret_through_valkey_and_keep_it_without(hashes):
    with valkey_server() as valkey:
        first = hashes("one", redis=valkey.url)
        assert hashes("two", redis=valkey.url) == first

    assert hashes("two", redis=valkey.url) == first


def test_replicas_with_only_postgresql_derive_it_from_their_keys(hashes, postgres, monkeypatch):
    ledger = postgres.database()
    first = hashes("one", ledger=ledger)
    assert hashes("two", ledger=ledger) == first

    monkeypatch.setenv("KEY_B", "another")
    assert not hashes("two", ledger=ledger) & first
