"""The tables in the SQL text that pg_dump, mysqldump and their like write.

No statement is ever executed. A SQL library reads the definitions of the few tables that are
needed. The rest is gigabytes of rows that are mostly skipped, which only regular expressions over
large blocks do fast enough.

- `grammar` says what statements, rows and definitions look like.
- `scanner` moves through the text, holding a block of it at a time.
- `tables` finds where each table's rows are, and `rows` reads them.
- `values` decodes a row's cells.
- `condition` applies the operator's `where` to the rows.
"""
