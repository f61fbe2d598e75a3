"""A draft's other pictures, its names in a shop, and its place in the queue."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    for name in ("source", "prompt", "sheet", "stem", "slug", "members", "approved", "rewording"):
        op.add_column("drafts", sa.Column(name, sa.Text))
    for name in ("started", "not_before", "waits"):
        op.add_column("drafts", sa.Column(name, sa.BigInteger))
    op.create_index("drafts_by_name", "drafts", ["contract", "slug", "stem"])
    op.create_index("drafts_by_wait", "drafts", ["state", "not_before"])
    op.create_table(
        "draft_images",
        sa.Column("draft", sa.Text, primary_key=True),
        sa.Column("position", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("image", sa.LargeBinary, nullable=False),
    )
