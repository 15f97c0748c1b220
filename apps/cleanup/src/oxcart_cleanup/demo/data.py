"""The demo's database and policy."""

import sqlite3
from contextlib import closing
from pathlib import Path

TENANTS = 500
DISPUTED = 17, 230, 404
RESTORING = 42

POLICY = """\
database = "sqlite:///shop.db"

[tables.orders]
tenant_column = "tenant_id"
time_column = "placed_at"
time_zone = "UTC"
retention = "90d"

[tables.page_views]
tenant_column = "tenant_id"
time_column = "seen_ms"
time_unit = "milliseconds"
retention = "30d"

[tenants]
1 = { page_views = "7d" }
2 = { orders = "forever" }
"""

_SCRIPT = f"""
PRAGMA journal_mode = WAL;
CREATE TABLE orders (id INTEGER PRIMARY KEY, tenant_id INTEGER, placed_at DATETIME);
CREATE INDEX orders_cleanup ON orders (tenant_id, placed_at);
CREATE TABLE page_views (tenant_id INTEGER, seen_ms INTEGER);
CREATE INDEX page_views_cleanup ON page_views (tenant_id, seen_ms);

CREATE TEMP VIEW ages AS
WITH tenants(id) AS (SELECT 1 UNION SELECT id + 1 FROM tenants LIMIT {TENANTS}),
     ages(days) AS (SELECT 2 UNION SELECT days + 3 FROM ages LIMIT 60)
SELECT id AS tenant_id, strftime('%s', 'now') - days * 86400 AS seconds FROM tenants, ages;
INSERT INTO orders SELECT NULL, tenant_id, datetime(seconds, 'unixepoch') FROM ages;
INSERT INTO page_views SELECT tenant_id, seconds * 1000 FROM ages;

-- A foreign key holds on to one expired order of each disputed tenant.
CREATE TABLE disputes (order_id INTEGER PRIMARY KEY REFERENCES orders);
INSERT INTO disputes SELECT min(id) FROM orders
WHERE tenant_id IN {DISPUTED} AND placed_at < datetime('now', '-100 days') GROUP BY tenant_id;

-- A trigger refuses deletes while a tenant is being restored.
CREATE TABLE restores (tenant_id INTEGER PRIMARY KEY);
INSERT INTO restores VALUES ({RESTORING});
CREATE TRIGGER wait_for_restore BEFORE DELETE ON orders
WHEN OLD.tenant_id IN (SELECT tenant_id FROM restores)
BEGIN SELECT RAISE(ABORT, 'this tenant is being restored; try again later'); END;
"""


def create_shop(directory: Path) -> Path:
    """Write the database and its policy, and return the policy's path."""
    execute(directory, _SCRIPT)
    policy = directory / "cleanup.toml"
    policy.write_text(POLICY, encoding="utf-8")
    return policy


def execute(directory: Path, script: str) -> None:
    with closing(sqlite3.connect(directory / "shop.db", timeout=60)) as connection:
        connection.executescript(script)
