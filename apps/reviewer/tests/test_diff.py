from hypothesis import given, settings
from hypothesis import strategies as st

from oxcart_reviewer import diff
from oxcart_reviewer.change import File

PATCH = """\
@@ -1,3 +1,3 @@ def f():
 same\x0c page
--- removed
+++ added
 same
@@ -40 +50,2 @@
-old
\\ No newline at end of file
+new
+@@ -1 +1 @@"""


def added(path, length):
    return File(path, "added", f"@@ -0,0 +1,{length} @@\n" + "+line\n" * length)


def test_lines_are_numbered_on_their_own_side():
    places = {place[1:] for place in diff.commentable([File("a", "modified", PATCH)])}
    assert places == {("LEFT", 2), ("LEFT", 40), *(("RIGHT", n) for n in (1, 2, 3, 50, 51))}


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), st.integers(50, 600))
def test_parts_hold_every_line_once_and_keep_to_their_size(lengths, size):
    lines = list(diff.lines_of(added(f"f{n}", length) for n, length in enumerate(lengths)))
    read = []
    while len(read) < len(lines):
        part = diff.next_part(lines, len(read), size)
        assert 0 < sum(map(len, diff.render(part).values())) <= size
        read += part
    assert read == lines


def test_a_file_that_fits_a_part_is_not_split():
    lines = list(diff.lines_of([added("a", 10), added("b", 10)]))
    assert list(diff.render(diff.next_part(lines, 0, 150))) == ["a"]


def test_every_file_that_is_not_read_in_full_is_named():
    selection = diff.Selection(["*.lock", "go.sum"])
    selection.add(added("a.py", 1))
    selection.add(added("web/go.sum", 1))
    selection.add(File("logo.png", "added", None))
    selection.add(added("huge.py", 600_000))
    selection.add(File("wide.js", "added", "@@ -0,0 +1 @@\n+" + "x" * 2_000))
    assert [file.path for file in selection.files] == ["a.py", "wide.js"]
    left_out = [omission.what for omission in selection.left_out]
    assert left_out == ["web/go.sum", "logo.png", "huge.py", "wide.js"]
