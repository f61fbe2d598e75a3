"""Requests, their totals, captured bodies and learned limits."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _columns(kind: type, names: str, **options: bool) -> list[sa.Column[object]]:
    return [sa.Column(name, kind(), **options) for name in names.split()]  # type: ignore[arg-type]


def upgrade() -> None:
    op.create_table(
        "requests",
        *_columns(sa.Text, "id", primary_key=True),
        *_columns(sa.BigInteger, "at planning_us duration_ms", nullable=False),
        *_columns(sa.Text, "purpose api verdict status", nullable=False),
        *_columns(sa.Text, "route key_name conversation parent_id tip frame response_id cause"),
        *_columns(sa.Text, "deployment setup served_model method contract contract_version"),
        *_columns(sa.Boolean, "streamed rerouted exact calibrates truncated", nullable=False),
        *_columns(sa.BigInteger, "input_tokens upper_bound input_limit reserved_output margin"),
        *_columns(
            sa.BigInteger,
            "template_tokens system_tokens tools_tokens history_tokens tool_results_tokens "
            "images_tokens instruction_tokens",
            nullable=False,
        ),
        *_columns(sa.BigInteger, "output_cap local_tokens local_bound first_content_ms"),
        *_columns(sa.BigInteger, "reported_input reported_output reported_cached cost_nanos"),
        *_columns(sa.Text, "details", nullable=False),
    )
    for column in ("conversation", "deployment", "status"):
        op.create_index(f"requests_by_{column}", "requests", [column, "id"])
    stored = sa.text("response_id IS NOT NULL")
    op.create_index(
        "requests_by_response",
        "requests",
        ["response_id"],
        sqlite_where=stored,
        postgresql_where=stored,
    )
    op.create_table(
        "totals",
        *_columns(sa.BigInteger, "period", primary_key=True),
        *_columns(sa.Text, "key_name deployment status cause", primary_key=True),
        *_columns(
            sa.BigInteger, "requests rerouted input_tokens output_tokens cost_nanos", nullable=False
        ),
    )
    op.create_table(
        "captures",
        *_columns(sa.Text, "id", primary_key=True),
        *_columns(sa.LargeBinary, "body", nullable=False),
    )
    op.create_table(
        "lessons",
        *_columns(sa.Text, "setup kind", primary_key=True),
        *_columns(sa.BigInteger, "tokens at", nullable=False),
    )
