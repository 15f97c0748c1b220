"""The outside programs that tests run: where each comes from, and where it is once installed.

`python -m tests.support.programs [NAME...]` installs the missing ones.
"""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

TOOLS = Path(__file__).parents[2] / ".tools"


@dataclass(frozen=True)
class Program:
    executable: str
    debian: str | None = None
    conda: str | None = None


PROGRAMS = {
    "redis": Program("redis-server", debian="redis-server"),
    "redis8": Program("redis-server", conda="redis-server=8"),
    "valkey": Program("valkey-server", conda="valkey-server"),
    "postgres": Program("postgres", conda="postgresql"),
    "seaweedfs": Program("weed", conda="seaweedfs"),
    "chromium": Program("chromium", debian="chromium"),
    "promtool": Program("promtool", debian="prometheus", conda="prometheus"),
    "node": Program("node", debian="npm", conda="nodejs"),
}


def find(name):
    program = PROGRAMS[name]
    own = TOOLS / name / "bin" / program.executable
    if own.exists():
        return own
    on_path = program.debian and shutil.which(program.executable)
    return Path(on_path) if on_path else None


def require(name):
    """The program's path. Without it the calling test skips, or fails under CI."""
    import pytest

    if path := find(name):
        return path
    reason = f"{name} is not installed; `python -m tests.support.programs {name}` says why"
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


@cache
def apt_get():
    """The command that installs Debian packages without asking, if this user has one."""
    if not shutil.which("apt-get"):
        return None
    sudo = [] if os.geteuid() == 0 else ["sudo", "-n"]
    if sudo and not shutil.which("sudo"):
        return None
    command = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    return command if subprocess.run([*command, "update"]).returncode == 0 else None


def install(name):
    program = PROGRAMS[name]
    conda = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    if program.debian and (apt := apt_get()):
        print(f"Installing Debian's {program.debian}", flush=True)
        subprocess.run([*apt, "install", "-y", "--no-install-recommends", program.debian])
    if not find(name) and program.conda and conda:
        print(f"Installing conda-forge's {program.conda} in {TOOLS / name}", flush=True)
        channel = ["--override-channels", "-c", "conda-forge"]
        subprocess.run([conda, "create", "-qy", "-p", TOOLS / name, *channel, program.conda])
    if not find(name):
        means = {"apt-get as root": program.debian, "micromamba": program.conda}
        needs = " or ".join(tool for tool, package in means.items() if package)
        print(f"Could not install {name}, which takes {needs}. Its tests will skip.")


if __name__ == "__main__":
    for name in sys.argv[1:] or PROGRAMS:
        if not find(name):
            install(name)
