"""The command, run as a user would."""

import json
import os
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from oxcart_cleanup.policy import DATABASE_VARIABLE, load_policy

PACKAGE = Path(__file__).parents[1]


@pytest.fixture
def command(tmp_path):
    def command(*arguments, status=0, **environment):
        done = subprocess.run(
            [sys.executable, "-m", "oxcart_cleanup", *arguments],
            cwd=tmp_path,
            env=os.environ | {"COLUMNS": "100"} | environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return command


def test_the_demo_keeps_to_its_own_files(command, sqlite_site):
    output = command("demo", **{DATABASE_VARIABLE: sqlite_site.url, "REDIS_URL": "wrong"})

    assert re.search(r"^42:\S+ retrying: orders: this tenant is being restored", output, re.M)
    assert "497 done, 3 dead" in output
    dead = re.findall(r"^dead job (\d+):\d{4}-\S+Z: orders: FOREIGN KEY", output, re.M)
    assert sorted(dead) == ["17", "230", "404"]
    assert re.search(r"Z +500 +0 +0 +0 +0 +39,978\nThe run has succeeded", output)
    assert sqlite_site.sql("SELECT name FROM sqlite_master") == []


def test_a_run_by_hand_with_a_repair_and_a_redrive(command, postgres_site, redis_url, monkeypatch):
    site = postgres_site
    monkeypatch.setenv("REDIS_URL", redis_url)
    site.create_events()
    site.add_aged("[bold]a", 40, 50)
    site.add_aged("b", 40)
    site.add("b", datetime.now(UTC))
    site.sql("CREATE TABLE holds (event int REFERENCES events)", "INSERT INTO holds VALUES (1)")
    site.write_policy(top='schedule = "0 0 29 2 *"')

    plan = command("plan")
    assert re.search(r"^\[bold\]a:\S+ +2$", plan, re.M)
    assert "would delete 3 rows of 2 tenants" in plan
    assert site.sql("SELECT to_regclass('cleanup_operations')") == [None]

    command("run")
    command("worker", "--burst")
    assert site.ids() == [1, 2, 4]
    (failure,) = json.loads(command("report", "--json"))["unresolved"]
    assert (failure["tenant"], failure["state"]) == ("[bold]a", "failed")

    site.sql("DELETE FROM holds")
    assert command("redrive") == "Dead jobs queued again: 1\n"
    command("worker", "--burst")
    assert site.ids() == [4]
    assert re.search(
        re.escape(failure["id"]) + " +done +2", command("report", "--tenant", "[bold]a")
    )


def test_a_worker_does_not_start_on_a_policy_that_misfits(command, sqlite_site):
    sqlite_site.create_events()
    sqlite_site.write_policy(table="event")
    message = command("worker", status=1)
    assert message == "tables.event: the database has no such table; did you mean 'events'?\n"


def test_the_readme_policy_loads(tmp_path):
    policy = re.search(r"```toml\n(.*?)```", (PACKAGE / "README.md").read_text(), re.S)[1]
    (tmp_path / "cleanup.toml").write_text(policy)
    assert [rule.table for rule in load_policy(tmp_path / "cleanup.toml").rules] == [
        "orders",
        "page_views",
    ]
