"""Running the code that the documentation shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def code_blocks(page, language="python"):
    """The fenced blocks of `page`, such as "how-to/testing.md"."""
    text = (DOCS / page).read_text(encoding="utf-8")
    blocks = re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    assert blocks, f"{page} has no {language} block"
    return blocks


def write_files(page, directory):
    """Append each Python block to the file that its first line names, as in `# shop/jobs.py`."""
    for block in code_blocks(page):
        named = re.match(r"# ([\w/]+\.py)\b", block)
        assert named, f"a block of {page} does not start with the name of its file:\n{block}"
        file = directory / named[1]
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a", encoding="utf-8") as output:
            output.write(block)


def run_python(directory, *arguments, **environment):
    """Run Python there, require success, and return its standard output."""
    finished = subprocess.run(
        [sys.executable, *arguments],
        cwd=directory,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout
