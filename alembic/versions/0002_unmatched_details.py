"""Keep why each unmatched request went nowhere, and which run it was meant for."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("unmatched", sa.Column("detail", sa.Text))
    op.add_column("unmatched", sa.Column("run_number", sa.BigInteger))
    op.create_index("runs_by_token", "runs", ["token_hash"])


def downgrade() -> None:
    op.drop_index("runs_by_token", "runs")
    op.drop_column("unmatched", "run_number")
    op.drop_column("unmatched", "detail")
