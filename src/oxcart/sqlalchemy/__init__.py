"""Enqueue inside a SQLAlchemy transaction. Needs the `sqlalchemy` extra."""

from oxcart.sqlalchemy.outbox import Outbox
from oxcart.sqlalchemy.table import outbox_table

__all__ = ["Outbox", "outbox_table"]
