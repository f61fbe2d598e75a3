"""The workbench's tables as they stand today. A change here needs a migration."""

import json
from typing import Any

import sqlalchemy as sa

from cabida.store.tables import metadata


class _JsonText(sa.TypeDecorator[Any]):
    """Plain text, because PostgreSQL's own JSON type refuses some of what a model can write."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else json.dumps(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else json.loads(value)


drafts = sa.Table(
    "drafts",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("contract", sa.Text, nullable=False),
    sa.Column("file", sa.Text, nullable=False),
    sa.Column("notes", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("starts", sa.BigInteger, nullable=False),
    sa.Column("edited", sa.Boolean, nullable=False),
    sa.Column("reviewed", sa.Boolean, nullable=False),
    sa.Column("original", sa.Text),
    sa.Column("problem", sa.Text),
    sa.Column("lease", sa.Text),
    sa.Column("lease_until", sa.BigInteger),
    sa.Column("outcome", _JsonText),
    sa.Column("usage", _JsonText),
    sa.Column("image", sa.LargeBinary),
    sa.Column("facts", _JsonText),
    sa.Column("details", _JsonText),
    sa.Column("rights", sa.Text),
    sa.Column("picture", sa.Text),
    sa.Column("asked", sa.Text),
    sa.Column("source", sa.Text),
    sa.Column("prompt", sa.Text),
    sa.Column("sheet", sa.Text),
    sa.Column("stem", sa.Text),
    sa.Column("slug", sa.Text),
    sa.Column("members", _JsonText),
    sa.Column("approved", sa.Text),
    sa.Column("rewording", _JsonText),
    sa.Column("started", sa.BigInteger),
    sa.Column("not_before", sa.BigInteger),
    sa.Column("waits", sa.BigInteger),
    # SQLite reads through a row's image to reach the columns after it. These spare it that.
    sa.Index("drafts_by_name", "contract", "slug", "stem"),
    sa.Index("drafts_by_wait", "state", "not_before"),
    sa.Index("drafts_by_state", "state", "id"),
    sa.Index("drafts_by_contract", "contract", "id"),
)
# The pictures of a set, after its first.
more_images = sa.Table(
    "draft_images",
    metadata,
    sa.Column("draft", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("image", sa.LargeBinary, nullable=False),
)
# One row. Every change raises it first, which puts writers in line on either database and lets
# a page ask for what has changed.
counter = sa.Table("draft_revision", metadata, sa.Column("revision", sa.BigInteger, nullable=False))

versions = sa.Table(
    "draft_versions",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("draft", sa.Text, nullable=False),
    sa.Column("edited", sa.Boolean, nullable=False),
    sa.Column("outcome", _JsonText, nullable=False),
    sa.Column("usage", _JsonText),
    sa.Index("draft_versions_by_draft", "draft", "id"),
)
templates = sa.Table(
    "draft_templates",
    metadata,
    sa.Column("contract", sa.Text, primary_key=True),
    sa.Column("template", _JsonText, nullable=False),
)
