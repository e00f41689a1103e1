"""Drop an index that slowed every backfill, and served only the run after a killed one."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TABLE, INDEX = "dedup_pending_pairs", "dedup_pending_pairs_by_original_id"


def upgrade() -> None:
    if sa.inspect(op.get_bind()).has_index(TABLE, INDEX):  # MySQL may have been killed after it
        op.drop_index(INDEX, TABLE)
