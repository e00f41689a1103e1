"""The tables in the SQL text that pg_dump and mysqldump write. No statement is ever executed.

A SQL library reads the definitions of the few tables that are needed. The rest is gigabytes of rows
that are mostly skipped, which only regular expressions over large blocks do fast enough.
"""
