"""Which keys may use each id of something that a provider holds."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "provider_ids",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("key_name", sa.Text, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.execute(
        "INSERT INTO provider_ids SELECT DISTINCT response_id, key_name FROM requests "
        "WHERE response_id IS NOT NULL AND key_name IS NOT NULL"
    )
