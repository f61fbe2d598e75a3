"""`cabida spend`, its page, and `cabida ledger backup`."""

import csv
import io
import subprocess
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from cabida.store.database import Database
from cabida.store.ledger import Ledger
from cabida.store.records import Details, Record, Reserve, new_id
from tests.support.browser import tab
from tests.support.console.pages import PHONE, look
from tests.support.gateway import gateway, write_config
from tests.support.records import written
from tests.support.team import OPS, SECRETS, TEN_CENTS, A, B, add_key, keys, post, priced

pytestmark = pytest.mark.usefixtures("secrets")

FORMULA = '=HYPERLINK("x")<img src=x>'


def costs(cli, by, *flags):
    return {row[by]: row["cost_usd"] for row in cli("spend", "--by", by, *flags, "--json").results}


def at(day, **fields):
    ms = int(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp() * 1000)
    return Record(id=new_id(ms * 1000), at=ms, **{"key_name": "a", "cost_nanos": 10**9} | fields)


@pytest.fixture
def spend_some(serve, upstream):
    def run(**config):
        served = serve(
            deployments=priced(upstream, "m", "n"),
            teams={
                "search": {"budget_usd": 0.35, "budget_period": "month"},
                "idle": {"budget_usd": 5},
            },
            keys=keys({"team": "search", "budget_usd": 2}, {"team": "search"}),
            **config,
        )
        served.chat(TEN_CENTS | {"model": "m", "user": "ann"}, x_cabida_tags="prod, eval", **A)
        served.chat(TEN_CENTS | {"model": "n", "user": FORMULA}, x_cabida_tags="prod,prod", **B)
        post(served, "/v1/messages", TEN_CENTS | {"model": "m", "metadata": {"user_id": "ann"}}, B)
        served.chat(TEN_CENTS | {"model": "m"}, **OPS)
        return served

    return run


def test_spend_adds_up_every_way_and_survives_pruning(cli, spend_some, address):
    assert sum(each.cost_nanos for each in spend_some(ledger=address).records()) == 400_000_000
    with closing(Database(address)) as database:
        Ledger(database).prune(requests_before_ms=2**42)

    assert cli("log", "--json").results == []
    assert costs(cli, "key") == {"b": 0.2, "a": 0.1, "ops": 0.1}
    assert costs(cli, "team") == {"search": 0.3, None: 0.1, "idle": 0}
    assert costs(cli, "user") == {"ann": 0.2, FORMULA: 0.1, None: 0.1}
    assert costs(cli, "tag") == {"prod": 0.2, "eval": 0.1, None: 0.2}
    assert costs(cli, "deployment") == {"m": 0.3, "n": 0.1}
    first = cli("spend", "--by", "team", "--json").results[0]
    assert (first["requests"], first["output_tokens"], first["remaining_usd"]) == (3, 3000, 0.05)
    assert first["resets_at"][:10] in cli("spend", "--by", "team").out


def test_a_month_has_its_own_requests_and_a_csv_is_only_text(cli):
    write_config(".")
    with closing(Database("sqlite:///cabida.db")) as database:
        days = ("2026-02-28T23:59:59", "2026-03-01", "2026-03-31T23:59:59", "2026-04-01")
        written(Ledger(database), *(at(day, team="t", user=FORMULA) for day in days))
        written(Ledger(database), at("2026-03-02", user="007", cost_nanos=1000))

    cli("spend", "--by", "user", "--month", "2026-03", "--export", "march.csv")

    rows = list(csv.DictReader(io.StringIO(Path("march.csv").read_text("utf-8-sig"))))
    assert [(row["user"], row["cost_usd"]) for row in rows] == [
        (f"'{FORMULA}", "2.000000000"),
        ("'007", "0.000001000"),
    ]
    assert costs(cli, "team", "--month", "2026-02") == {"t": 1}
    assert costs(cli, "key", "--month", "2025-01") == {}
    assert (cli("spend", "--month", "2026-13").status, "2026-03" in cli.err) == (2, True)


def test_one_keys_users_and_tags_are_bounded_and_crowd_out_no_others(cli, address, monkeypatch):
    monkeypatch.setattr("cabida.store.spend.MAX_NAMES", {"user": 2, "tag": 1})
    write_config(".", ledger=address)
    with closing(Database(address)) as database:
        for names in ("uvw", "xu"):
            tagged = (at("2026-03-02", user=n, details=Details(tags=(n, n * 2))) for n in names)
            written(Ledger(database), *tagged)
        written(Ledger(database), at("2026-03-02", user="z", key_name="b"))

    assert costs(cli, "user", "--month", "2026-03") == {"u": 2, "v": 1, "(other)": 2, "z": 1}
    assert costs(cli, "tag", "--month", "2026-03") == {"u": 2, "(other)": 5, None: 1}


def test_a_long_user_is_cut_and_too_many_tags_are_refused(serve, upstream):
    served = serve(deployments=priced(upstream))
    headers = (",".join("abcdefghij"), ",".join("abcdefghijk"), "t" * 64, "t" * 65)

    replies = [served.chat(TEN_CENTS | {"user": "u" * 9000}, x_cabida_tags=h) for h in headers]

    assert [reply.status_code for reply in replies] == [200, 400, 200, 400]
    assert (served.records()[0].user, upstream.calls[0].body["user"]) == ("u" * 200, "u" * 9000)


def test_a_team_is_charged_a_dead_calls_reserve_until_its_true_record_comes(address):
    true = at("2026-03-02", team="t", cost_nanos=5)
    with closing(Database(address)) as database:
        ledger = Ledger(database)
        ledger.append([], [Reserve(true.id, "a", "m", f"{true.id}.1", 100, 0, "t")])
        assert ledger.account("t", kind="team") == (0, {f"{true.id}.1": 100})
        ledger.record_interrupted()
        assert ledger.account("t", kind="team") == (100, {})
        written(ledger, true)
        assert ledger.account("t", kind="team") == (5, {})


def test_the_page_shows_each_grouping_and_gives_its_csv(spend_some, browser):
    served = spend_some()
    admin = {"http_credentials": {"username": "", "password": SECRETS["KEY_OPS"]}}
    with tab(browser, served.url, **admin) as page:
        page.goto("/spend")
        page.get_by_role("link", name="Team", exact=True).click()
        assert "$0.0500 left" in page.inner_text("#budgets")
        look(page, "spend-teams")
        page.set_viewport_size(PHONE["viewport"])
        page.reload()
        look(page, "spend-teams-phone")
        page.get_by_role("link", name="User", exact=True).click()
        look(page, "spend-users-phone")
        with page.expect_download() as download:
            page.get_by_text("Download CSV").click()
        assert "'=HYPERLINK" in Path(download.value.path()).read_text()
        page.get_by_role("link", name="ann").click()
        assert page.locator("#found tbody tr").count() == 2
        page.go_back()
        page.get_by_label("The month before").click()
        assert "No requests in" in page.inner_text("#spenders")


def test_a_backup_of_a_live_ledger_has_its_keys_and_their_spending(
    cli, serve, upstream, address, tmp_path, request
):
    if address.startswith("postgresql"):
        postgres = request.getfixturevalue("postgres")
        request.getfixturevalue("monkeypatch").setenv("PATH", str(postgres.bin), prepend=":")
    config = {"ledger": address, "deployments": priced(upstream)}
    write_config(".", **config)
    key = add_key(cli, "carol", "--budget", "0.2")
    assert serve(**config).chat(TEN_CENTS, **key).status_code == 200

    assert cli("ledger", "backup", "copy").status == 0
    assert (cli("ledger", "backup", "copy").status, "already exists" in cli.err) == (2, True)

    assert Path("copy").stat().st_mode & 0o777 == 0o600
    restored = f"sqlite:///{tmp_path}/copy"
    if address.startswith("postgresql"):
        restored = postgres.database()
        subprocess.run(["pg_restore", "--dbname", restored, "copy"], check=True)
    with gateway(tmp_path, **config | {"ledger": restored}) as served:
        assert [served.chat(TEN_CENTS, **key).status_code for _ in range(2)] == [200, 429]
