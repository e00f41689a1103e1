"""Our tables: the only code that writes SQL.

`Store` owns the connection and its transactions. The other modules are queries on that connection.
"""

from dedup.store.connection import Store, open_store

__all__ = ["Store", "open_store"]
