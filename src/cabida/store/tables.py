"""The ledger's tables as they stand today. A change here, or to `Record`, needs a migration."""

from collections.abc import Iterator
from types import NoneType
from typing import Any, get_args

from msgspec import structs
from sqlalchemy import BigInteger, Boolean, Column, Index, LargeBinary, MetaData, Table, Text

from cabida.core.count import COMPONENTS
from cabida.store.records import CALL_FIXES, Record

metadata = MetaData()


def _request_columns() -> Iterator[Column[Any]]:
    """A column for each field of a record, and one for each component."""
    for field in structs.fields(Record):
        if field.name == "components":
            yield from (Column(f"{name}_tokens", BigInteger, nullable=False) for name in COMPONENTS)
            continue
        held = get_args(field.type) or (field.type,)
        stored = Boolean if bool in held else BigInteger if int in held else Text
        yield Column(field.name, stored, primary_key=field.name == "id", nullable=NoneType in held)


# Ids sort by time, so the primary key is also the index for time. Times are in milliseconds
# since 1970, and money is in billionths of a US dollar.
requests = Table(
    "requests",
    metadata,
    *_request_columns(),
    Index("requests_by_conversation", "conversation", "id"),
    Index("requests_by_deployment", "deployment", "id"),
    Index("requests_by_status", "status", "id"),
)
Index(
    "requests_by_response",
    requests.c.response_id,
    sqlite_where=requests.c.response_id.is_not(None),
    postgresql_where=requests.c.response_id.is_not(None),
)

# Sums by five-minute period. They outlive the requests, because budgets are read from them.
# A request counts under its own deployment; tokens, cost and failures under each attempt's.
TOTALS_PERIOD_MS = 300_000
totals = Table(
    "totals",
    metadata,
    Column("period", BigInteger, primary_key=True),
    Column("key_name", Text, primary_key=True),
    Column("deployment", Text, primary_key=True),
    Column("status", Text, primary_key=True),
    Column("cause", Text, primary_key=True),
    Column("requests", BigInteger, nullable=False),
    Column("rerouted", BigInteger, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("cost_nanos", BigInteger, nullable=False),
    Column("attempts", BigInteger, nullable=False, server_default="0"),
    Column("failures", BigInteger, nullable=False, server_default="0"),
    *(Column(name, BigInteger, nullable=False, server_default="0") for name in CALL_FIXES),
    # With the cost in it, a balance is summed from the index alone.
    Index("totals_by_key", "key_name", "period", "cost_nanos"),
)

# Sums by day for each team, and by month and key for each user and tag. They are never pruned.
spend = Table(
    "spend",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("period", BigInteger, primary_key=True),
    Column("key_name", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("requests", BigInteger, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("cost_nanos", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# The requests that a deployment failed, or was tried for and did not end with.
setbacks = Table(
    "setbacks",
    metadata,
    Column("deployment", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Index("setbacks_by_id", "id"),
)

captures = Table(
    "captures",
    metadata,
    Column("id", Text, primary_key=True),
    Column("body", LargeBinary, nullable=False),
    Column("expires", BigInteger),
    Index("captures_by_expiry", "expires"),
)

# The most that each budgeted request under way can cost. Its record takes the row's place.
reserves = Table(
    "reserves",
    metadata,
    Column("id", Text, primary_key=True),
    Column("key_name", Text, nullable=False),
    Column("deployment", Text, nullable=False),
    Column("lease", Text, nullable=False),
    Column("cost_nanos", BigInteger, nullable=False),
    Column("expires", BigInteger, nullable=False),
    Column("team", Text),
    sqlite_with_rowid=False,
)

# The gateways' processes that have budgets to spend, and whose state each of them uses.
spenders = Table(
    "spenders",
    metadata,
    Column("process", Text, primary_key=True),
    Column("state", Text, nullable=False),
    Column("at", BigInteger, nullable=False),
)

# Limits that an upstream named when it refused a request, and when each setup was told to forget.
lessons = Table(
    "lessons",
    metadata,
    Column("setup", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("key_name", Text, primary_key=True),
    Column("request_kind", Text, primary_key=True),
    Column("betas", Text, primary_key=True),
    Column("tokens", BigInteger, nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("request_id", Text),
    Column("confirmations", BigInteger),
    Column("listed_window", BigInteger),
)

provider_ids = Table(
    "provider_ids",
    metadata,
    Column("id", Text, primary_key=True),
    Column("key_name", Text, primary_key=True),
    sqlite_with_rowid=False,
)

# The keys that `cabida keys` made. None is ever deleted. Each change takes the next revision.
api_keys = Table(
    "api_keys",
    metadata,
    Column("name", Text, primary_key=True),
    Column("settings", Text, nullable=False),
    Column("created", BigInteger, nullable=False),
    Column("expires", BigInteger),
    Column("revoked", BigInteger),
    Column("revision", BigInteger, nullable=False),
    Index("api_keys_by_revision", "revision"),
)

# The SHA-256 of each key's secret, and of those that it replaced, with the end of their grace.
key_hashes = Table(
    "key_hashes",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("expires", BigInteger),
)

# A row for each threshold that a budget has reached. `due` is null once it has been sent.
alerts = Table(
    "alerts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("body", Text, nullable=False),
    Column("tries", BigInteger, nullable=False),
    Column("due", BigInteger),
    Index("alerts_by_due", "due"),
)
