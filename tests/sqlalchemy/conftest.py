from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from oxcart import App
from oxcart.sqlalchemy import Outbox


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url").replace("://", "+psycopg://")
    return f"sqlite:///{tmp_path / 'shop.db'}"


@pytest.fixture
def engine(database_url):
    engine = sa.create_engine(database_url)
    if engine.name == "sqlite":
        # The driver's default leaves a savepoint outside the transaction.
        sa.event.listen(engine, "begin", lambda c: c.exec_driver_sql("BEGIN IMMEDIATE"))
    yield engine
    engine.dispose()


@pytest.fixture
def open_shop(engine):
    """An app on a given store, with an outbox and a task that notes its runs."""
    apps = []

    def open_shop(url):
        app, ran = App("shop", url=url), []
        apps.append(app)

        @app.task(name="note")
        def note(value: int, padding: str = "") -> int:
            ran.append(value)
            return value + 1

        outbox = Outbox(app, engine)
        outbox.create_table()

        def rows():
            with engine.connect() as connection:
                return connection.execute(outbox.table.select()).all()

        return SimpleNamespace(app=app, outbox=outbox, note=note, ran=ran, rows=rows)

    yield open_shop
    for app in apps:
        app.close()


@pytest.fixture
def shop(open_shop, sqlite_url):
    return open_shop(sqlite_url)
