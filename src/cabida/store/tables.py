"""The ledger's tables as they stand today. A change here needs a migration."""

from sqlalchemy import BigInteger, Boolean, Column, Index, LargeBinary, MetaData, Table, Text

from cabida.core.count import COMPONENTS

metadata = MetaData()

# Ids sort by time, so the primary key is also the index for time. Times are in milliseconds
# since 1970, and money is in billionths of a US dollar.
requests = Table(
    "requests",
    metadata,
    Column("id", Text, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("purpose", Text, nullable=False),
    Column("api", Text, nullable=False),
    Column("route", Text),
    Column("key_name", Text),
    Column("conversation", Text),
    Column("parent_id", Text),
    Column("tip", Text),
    Column("frame", Text),
    Column("response_id", Text),
    Column("streamed", Boolean, nullable=False),
    Column("verdict", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("cause", Text),
    Column("rerouted", Boolean, nullable=False),
    Column("deployment", Text),
    Column("setup", Text),
    Column("served_model", Text),
    Column("input_tokens", BigInteger),
    Column("upper_bound", BigInteger),
    Column("exact", Boolean, nullable=False),
    Column("method", Text),
    Column("input_limit", BigInteger),
    Column("reserved_output", BigInteger),
    Column("margin", BigInteger),
    Column("output_cap", BigInteger),
    *(Column(f"{name}_tokens", BigInteger, nullable=False) for name in COMPONENTS),
    Column("local_tokens", BigInteger),
    Column("local_bound", BigInteger),
    Column("calibrates", Boolean, nullable=False),
    Column("truncated", Boolean, nullable=False),
    Column("reported_input", BigInteger),
    Column("reported_output", BigInteger),
    Column("reported_cached", BigInteger),
    Column("cost_nanos", BigInteger),
    Column("planning_us", BigInteger, nullable=False),
    Column("first_content_ms", BigInteger),
    Column("duration_ms", BigInteger, nullable=False),
    Column("contract", Text),
    Column("contract_version", Text),
    Column("details", Text, nullable=False),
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
)

captures = Table(
    "captures",
    metadata,
    Column("id", Text, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)

# Limits that an upstream named when it refused a request.
lessons = Table(
    "lessons",
    metadata,
    Column("setup", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("tokens", BigInteger, nullable=False),
    Column("at", BigInteger, nullable=False),
)
