"""The totals count the tool calls that were recovered, mended and repaired."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    for name in ("recovered", "mended", "repaired"):
        op.add_column("totals", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
