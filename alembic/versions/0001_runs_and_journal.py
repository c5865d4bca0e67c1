"""Runs, their events, and unmatched requests."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    key = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    instant = sa.DateTime(timezone=True)
    op.create_table(
        "runs",
        sa.Column("number", key, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("profile", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("task_id", sa.Text),
        sa.Column("token_hash", sa.Text, nullable=False),
        sa.Column("reason_kinds", sa.Text),
        sa.Column("decoys", sa.Text),
        sa.Column("faults", sa.Text),
        sa.Column("last_seq", sa.BigInteger, nullable=False),
        sa.Column("accepted", sa.BigInteger, nullable=False),
        sa.Column("refused", sa.BigInteger, nullable=False),
        sa.Column("unauthenticated", sa.BigInteger, nullable=False),
        sa.Column("closed_by", sa.Text),
        sa.Column("created_at", instant, nullable=False),
        sa.Column("closed_at", instant),
        sa.Column("brief_diagnostics", sa.Text),
        sa.Column("long_diagnostics", sa.Text),
        sqlite_autoincrement=True,
    )
    op.create_index("runs_by_id", "runs", ["id"], unique=True)
    op.create_index("runs_by_task", "runs", ["task_id"])
    op.create_index("runs_by_status", "runs", ["status", "number"])
    is_open = sa.text("closed_by IS NULL")
    op.create_index("open_runs", "runs", ["number"], sqlite_where=is_open, postgresql_where=is_open)
    op.create_table(
        "events",
        sa.Column(
            "run_number", key, sa.ForeignKey("runs.number", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("seq", sa.BigInteger, primary_key=True),
        sa.Column("callback", sa.Text, nullable=False),
        sa.Column("effect", sa.Text, nullable=False),
        sa.Column("http_status", sa.Integer),
        sa.Column("code", sa.Text),
        sa.Column("rule", sa.Text, nullable=False),
        sa.Column("mark", sa.Text, nullable=False),
        sa.Column("detail", sa.Text),
        sa.Column("warnings", sa.Text),
        sa.Column("fault", sa.Text),
        sa.Column("status_before", sa.Text, nullable=False),
        sa.Column("status_after", sa.Text, nullable=False),
        sa.Column("user_agent", sa.Text),
        sa.Column("body_size", sa.BigInteger),
        sa.Column("received_at", instant, nullable=False),
        sa.Column("body", sa.LargeBinary),
    )
    op.create_table(
        "unmatched",
        sa.Column("number", key, primary_key=True),
        sa.Column("method", sa.Text, nullable=False),
        sa.Column("path", sa.Text, nullable=False),
        sa.Column("http_status", sa.Integer, nullable=False),
        sa.Column("code", sa.Text, nullable=False),
        sa.Column("user_agent", sa.Text),
        sa.Column("received_at", instant, nullable=False),
    )


def downgrade() -> None:
    for table in ("unmatched", "events", "runs"):
        op.drop_table(table)
