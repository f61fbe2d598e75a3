"""Where each learned limit came from, and how often it has been confirmed."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("lessons", sa.Column("request_id", sa.Text))
    op.add_column("lessons", sa.Column("confirmations", sa.BigInteger))
