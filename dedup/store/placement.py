"""Which PostgreSQL schema holds the store.

pg_dump fails on a table that its user may not read, and a restore on one that it does not own. So
a new store keeps out of a schema that holds another role's tables.
"""

from dataclasses import dataclass

import sqlalchemy as sa

from dedup.errors import InputError
from dedup.store.schema import VERSION_TABLE, all_tables

OWN_SCHEMA = "dedup"
HOW_TO_MOVE = "See 'Moving a store' in docs/tables.md."

FORUM_TABLES = """
    SELECT c.oid, c.relowner FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = ANY(:schemas) AND c.relkind IN ('r', 'p') AND c.relname !~ '^dedup_'
    AND NOT EXISTS (SELECT FROM pg_depend d WHERE d.objid = c.oid AND d.deptype = 'e')
"""
# Superusers and members of our role have all our rights, so pg_has_role leaves them out.
OTHER_ROLES = f"""
    WITH forum AS ({FORUM_TABLES})
    SELECT rolname FROM pg_roles r
    WHERE rolname !~ '^pg_' AND NOT pg_has_role(r.oid, current_user, 'USAGE')
"""
IS_OWNER = "r.oid IN (SELECT relowner FROM forum)"
READS_ALL = "(SELECT bool_and(has_table_privilege(r.oid, forum.oid, 'SELECT')) FROM forum)"


@dataclass(frozen=True)
class Placement:
    schema: str
    search_path: list[str]  # the URL's own, on which the forum's tables are found
    forum_owners: list[str]  # the other roles that own tables in `schema`

    @property
    def is_own_schema(self) -> bool:
        return self.schema.partition("_")[0] == OWN_SCHEMA


def locate(db: sa.Connection) -> Placement:
    """Find where the store is, or where a new one belongs, without creating anything."""
    path: list[str] = db.scalar(sa.text("SELECT current_schemas(false)::text[]"))
    usual = path[0] if path else "public"
    own = OWN_SCHEMA if usual in ("public", OWN_SCHEMA) else f"{OWN_SCHEMA}_{usual}"
    query = sa.text("SELECT schemaname FROM pg_tables WHERE tablename = :name")
    stores = set(db.scalars(query, {"name": VERSION_TABLE}))
    schema = next((name for name in [*path, own] if name in stores), None)
    if schema is None:
        schema = own if _roles(db, [usual], IS_OWNER) and _may_create_in(db, own) else usual
    elif not db.scalar(sa.select(sa.func.has_schema_privilege(schema, "USAGE"))):
        raise InputError(
            f"The store is in the schema {schema}, which this user may not use. "
            "Connect as the user who runs dedup, or name another --store."
        )
    return Placement(schema, path, _roles(db, [schema], IS_OWNER))


def enter(db: sa.Connection, placement: Placement) -> None:
    if placement.schema not in placement.search_path:
        db.execute(sa.select(sa.func.set_config("search_path", _quoted(placement.schema), False)))


def create_schema(db: sa.Connection, placement: Placement) -> None:
    # IF NOT EXISTS would need the right to create schemas even where this one exists.
    if not sa.inspect(db).has_schema(placement.schema):
        db.execute(sa.schema.CreateSchema(placement.schema))


def grant_reading(db: sa.Connection, placement: Placement) -> None:
    """Let those who could dump the forum's database read our tables, so that they still can."""
    if not _roles(db, placement.search_path, IS_OWNER):
        return
    readers = _roles(db, placement.search_path, f"({IS_OWNER} OR {READS_ALL})")
    roles, tables = ", ".join(map(_quoted, readers)), ", ".join([*all_tables.tables, VERSION_TABLE])
    grants = [f"GRANT SELECT ON {tables} TO {roles}"]
    if not placement.forum_owners:
        grants.append(f"GRANT USAGE ON SCHEMA {_quoted(placement.schema)} TO {roles}")
    for grant in grants:
        db.exec_driver_sql(grant, execution_options={"no_parameters": True})


def warnings(db: sa.Connection, placement: Placement, *, is_new: bool) -> list[str]:
    if not placement.forum_owners:
        return []
    place = f"dedup's tables share the schema {placement.schema} with the forum's"
    if is_new:
        return [
            f"{place}, as this user may not create a schema. The forum's backups will include "
            f"them, and its restores may fail on them. {HOW_TO_MOVE}"
        ]
    return [
        f"{place}, and its user {owner} may not read them, so pg_dump fails for that user and "
        f"the forum's backups with it. {HOW_TO_MOVE}"
        for owner in placement.forum_owners
        if not db.scalar(sa.select(sa.func.has_table_privilege(owner, VERSION_TABLE, "SELECT")))
    ]


def _roles(db: sa.Connection, schemas: list[str], condition: str) -> list[str]:
    return sorted(db.scalars(sa.text(f"{OTHER_ROLES} AND {condition}"), {"schemas": schemas}))


def _may_create_in(db: sa.Connection, schema: str) -> bool:
    query = """
        SELECT coalesce(
            (SELECT has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE')
             FROM pg_namespace WHERE nspname = :schema),
            has_database_privilege(current_database(), 'CREATE'))
    """
    return bool(db.scalar(sa.text(query), {"schema": schema}))


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
