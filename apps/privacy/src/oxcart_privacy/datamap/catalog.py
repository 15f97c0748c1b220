"""The live schema, looked up by configuration key so that a mistake can name its key."""

import difflib
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from oxcart_privacy.database import TimeColumn
from oxcart_privacy.datamap.reflection import reflect_tables
from oxcart_privacy.errors import ConfigError


class Catalog:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self.tables = reflect_tables(connection)

    def table(self, key: str, name: str) -> sa.Table:
        if name not in self.tables:
            raise ConfigError(f"{key}: there is no table {name!r}{_nearest(name, self.tables)}")
        return self.tables[name]

    def column(self, key: str, table: sa.Table, name: str) -> sa.Column[Any]:
        if name not in table.c:
            hint = _nearest(name, table.c.keys())
            raise ConfigError(f"{key}: {table.fullname} has no column {name!r}{hint}")
        return table.c[name]

    def columns(self, key: str, table: sa.Table, names: Iterable[str]) -> list[sa.Column[Any]]:
        return [self.column(key, table, name) for name in names]

    def time_column(self, key: str, table: sa.Table, name: str) -> TimeColumn:
        column = TimeColumn(self.column(key, table, name), self._connection.dialect.name)
        if problem := column.problem(self._connection):
            raise ConfigError(f"{key}: {problem}")
        return column

    def primary_key(self, key: str, table: sa.Table) -> sa.Column[Any]:
        columns = list(table.primary_key)
        if len(columns) != 1 or not isinstance(columns[0].type, sa.Integer | sa.String | sa.Uuid):
            rule = "a primary key of one integer, text or UUID column"
            raise ConfigError(f"{key}: {table.fullname} needs {rule}")
        return columns[0]


def _nearest(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name.lower(), list(known), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""
