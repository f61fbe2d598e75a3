"""The queue of drafts."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "drafts",
        sa.Column("id", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("contract", "file", "notes")),
        sa.Column("state", sa.Text, nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("revision", "starts")),
        *(sa.Column(name, sa.Boolean, nullable=False) for name in ("edited", "reviewed")),
        *(sa.Column(name, sa.Text) for name in ("original", "problem", "lease")),
        sa.Column("lease_until", sa.BigInteger),
        *(sa.Column(name, sa.Text) for name in ("outcome", "usage")),
        sa.Column("image", sa.LargeBinary),
    )
    op.create_index("drafts_by_state", "drafts", ["state", "id"])
    op.create_index("drafts_by_contract", "drafts", ["contract", "id"])
    counter = op.create_table(
        "draft_revision", sa.Column("revision", sa.BigInteger, nullable=False)
    )
    op.bulk_insert(counter, [{"revision": 0}])
