"""A draft's earlier versions, its own details and rights, and a bulk tool's template."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for name in ("facts", "details", "rights", "picture", "asked"):
        op.add_column("drafts", sa.Column(name, sa.Text))
    op.create_table(
        "draft_versions",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("draft", sa.Text, nullable=False),
        sa.Column("edited", sa.Boolean, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("usage", sa.Text),
    )
    op.create_index("draft_versions_by_draft", "draft_versions", ["draft", "id"])
    op.create_table(
        "draft_templates",
        sa.Column("contract", sa.Text, primary_key=True),
        sa.Column("template", sa.Text, nullable=False),
    )
