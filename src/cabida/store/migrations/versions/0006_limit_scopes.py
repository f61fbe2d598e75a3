"""A learned limit belongs to what met it. Earlier ones do not say what did, so they go."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    query = sa.text("SELECT setup, at FROM lessons WHERE kind = 'forgotten'")
    resets = [dict(row) for row in op.get_bind().execute(query).mappings()]
    op.drop_table("lessons")
    lessons = op.create_table(
        "lessons",
        sa.Column("setup", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("key_name", sa.Text, primary_key=True),
        sa.Column("request_kind", sa.Text, primary_key=True),
        sa.Column("betas", sa.Text, primary_key=True),
        sa.Column("tokens", sa.BigInteger, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("request_id", sa.Text),
        sa.Column("confirmations", sa.BigInteger),
        sa.Column("listed_window", sa.BigInteger),
    )
    # When each deployment was told to forget still decides which usage reports count.
    rest = {"kind": "forgotten", "key_name": "", "request_kind": "", "betas": "", "tokens": 0}
    op.bulk_insert(lessons, [reset | rest | {"confirmations": 0} for reset in resets])
