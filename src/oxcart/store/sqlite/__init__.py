"""The store in a SQLite file. `schema` describes its tables."""

from oxcart.store.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
