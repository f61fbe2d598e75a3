import asyncio
import base64
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import ask, cli, gateway, gateway_process, write_config
from tests.support.requests import sized, smol
from tests.support.upstream import completion, failure

SECRET, ADMIN = "team-secret-1234", "admin-secret-5678"
DOLLAR_A_THOUSAND = {"input": 1000, "output": 1000}


@pytest.fixture
def keyed(upstream, monkeypatch):
    monkeypatch.setenv("TEAM", SECRET)
    monkeypatch.setenv("ADMIN", ADMIN)

    def config(price=DOLLAR_A_THOUSAND, **limits):
        return {
            "deployments": {
                "local": smol(upstream, price=price),
                "other": smol(upstream, price=price),
            },
            "routes": {"auto": {"deployments": ["local"]}},
            "keys": {
                "team": {"key_env": "TEAM", **limits},
                "ops": {"key_env": "ADMIN", "admin": True},
            },
        }

    return config


def test_a_key_is_taken_from_either_header(serve, keyed, upstream):
    served = serve(**keyed())
    attempts = [
        {},
        {"x_api_key": "wrong"},
        {"x_api_key": SECRET},
        {"authorization": f"Bearer {SECRET}"},
    ]

    assert [served.chat(ask(), **each).status_code for each in attempts] == [401, 401, 200, 200]
    assert served.http.get("/v1/models").status_code == 401
    assert [each.key_name for each in served.records()] == ["team", "team"]


def test_a_key_reaches_only_its_routes(serve, keyed, upstream):
    served = serve(**keyed(routes=["auto"]))

    statuses = [
        served.chat(ask(model=m), x_api_key=SECRET).status_code
        for m in ("auto", "other", "smol", "gpt-4o")
    ]

    assert statuses == [200, 403, 403, 403]
    assert [each.id for each in served.openai(SECRET).models.list()] == ["auto"]


@pytest.mark.parametrize("path", ["/", "/metrics", "/drafts", "/requests"])
def test_the_console_and_metrics_need_an_admin(serve, keyed, path):
    http = serve(**keyed()).http
    basic = "Basic " + base64.b64encode(f"anyone:{ADMIN}".encode()).decode()

    anonymous = http.get(path)

    assert (anonymous.status_code, anonymous.headers["www-authenticate"]) == (
        401,
        'Basic realm="cabida"',
    )
    assert http.get(path, headers={"x-api-key": SECRET}).status_code == 403
    assert http.get(path, headers={"authorization": basic}).status_code == 200
    assert "problems" not in http.get("/health").json()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:1"}, 200),
        ({"host": "gateway.example"}, 200),
        ({"host": "rebound.example"}, 403),
        ({"host": "127.0.0.1.rebound.example"}, 403),
        ({"origin": "https://elsewhere.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"sec_fetch_site": "cross-site"}, 403),
        ({"host": "localhost:1", "origin": "http://localhost:1"}, 200),
    ],
)
def test_host_and_origin_are_checked(serve, keyed, upstream, headers, status):
    served = serve(**keyed(), allowed_hosts=["gateway.example"])

    assert served.chat(ask(), x_api_key=SECRET, **headers).status_code == status
    assert len(upstream.calls) == (status == 200)


@pytest.mark.slow
def test_it_will_not_listen_beyond_loopback_without_keys(tmp_path, upstream):
    write_config(tmp_path, deployments={"local": smol(upstream)})

    done = cli("serve", "--host", "0.0.0.0", "--port", 0, cwd=tmp_path)

    assert (done.returncode, "Add `keys:`" in done.stderr) == (2, True)


def test_request_and_token_rates(serve, keyed, upstream):
    upstream.default = completion(prompt_tokens=400, completion_tokens=10)
    served = serve(**keyed(requests_per_minute=4, tokens_per_minute=950))

    sizes = (400, 400, 400, 960, 40)
    replies = [served.chat(sized(size, max_tokens=30), x_api_key=SECRET) for size in sizes]

    assert [each.status_code for each in replies] == [200, 200, 429, 429, 429]
    assert "950 tokens per minute" in replies[2].text
    assert 0 < int(replies[2].headers["retry-after"]) <= 60
    assert "Waiting will not help" in replies[3].text
    assert "4 requests per minute" in replies[4].text
    assert len(upstream.calls) == 2


@pytest.mark.slow
def test_concurrent_requests_cannot_overspend_and_a_restart_forgets_nothing(
    tmp_path, keyed, upstream
):
    async def slow(seen):
        await asyncio.sleep(1)
        return completion(prompt_tokens=100, completion_tokens=10)

    upstream.default = slow
    config, request = keyed(budget_usd=0.7), sized(100, max_tokens=100)
    with gateway(tmp_path, **config) as served, ThreadPoolExecutor(10) as pool:
        statuses = list(
            pool.map(lambda _: served.chat(request, x_api_key=SECRET).status_code, range(10))
        )
    # Each reserved $0.20 and settled at $0.11, which leaves room for two more in turn.
    upstream.default = completion(prompt_tokens=100, completion_tokens=10)
    with gateway(tmp_path, **config) as served:
        later = [served.chat(request, x_api_key=SECRET) for _ in range(3)]
        spent = sum(each.cost_nanos or 0 for each in served.records())

    assert sorted(statuses) == [200] * 3 + [429] * 7
    assert [each.status_code for each in later] == [200, 200, 429]
    assert later[2].json()["error"]["code"] == "insufficient_quota"
    assert spent == 550_000_000


def test_an_answer_that_the_budget_could_not_pay_for_is_capped(serve, keyed, upstream):
    reply = serve(**keyed(budget_usd=0.25)).chat(sized(100), x_api_key=SECRET)

    assert reply.headers["x-cabida-output-cap"] == "100"
    assert upstream.calls[0].body["max_tokens"] == 100


def test_a_failed_call_costs_nothing_and_an_unknown_price_is_refused(serve, keyed, upstream):
    upstream.will(failure(400))
    served = serve(**keyed(budget_usd=0.2))

    assert [served.chat(sized(100), x_api_key=SECRET).status_code for _ in range(2)] == [400, 200]
    assert (
        "price of local is unknown"
        in serve(**keyed(None, budget_usd=1)).chat(ask(), x_api_key=SECRET).text
    )


@pytest.mark.slow
def test_no_secret_or_prompt_reaches_a_log_an_error_or_the_ledger(
    tmp_path, keyed, upstream, monkeypatch
):
    provider = "provider-secret-9999"
    monkeypatch.setenv("PROVIDER", provider)
    config = keyed()
    config["deployments"]["local"]["api_key_env"] = "PROVIDER"
    upstream.will(
        completion("An unrepeatable answer"),
        failure(400, f"Bad value: my private diary, with key {provider}"),
        failure(401, f"Incorrect API key provided: {provider}"),
    )
    with gateway_process(tmp_path, **config) as served:
        replies = [served.chat(ask("my private diary"), x_api_key=SECRET) for _ in range(3)]
        replies.append(served.chat(ask(), x_api_key=SECRET + "-typo"))
        log = served.process.output()

    stored = b"".join(path.read_bytes() for path in tmp_path.glob("cabida.db*")).decode("latin-1")
    assert "answered" in stored
    for secret in (SECRET, provider):
        assert secret not in log + stored + "".join(each.text for each in replies)
    for text in ("private diary", "unrepeatable"):
        assert text not in log + stored
