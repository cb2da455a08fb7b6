"""A stranger's runtime, from the installed manual and SDK alone."""

import shlex

import pytest
from manual import Reader, blocks_of
from support import ROOT
from test_manual import follow_the_runtime_guide
from test_package import installed, prefix  # noqa: F401

pytestmark = pytest.mark.package
GUIDE = "docs/guides/write-a-runtime.md"


def test_a_runtime_built_outside_the_tree_runs_an_attested_pooled_run(installed, prefix):  # noqa: F811
    for page in (GUIDE, "docs/reference/runtimes.md"):
        assert (prefix / "share/doc/sandmoat" / page).read_text() == (ROOT / page).read_text()
    blocks = blocks_of(GUIDE)
    for block in blocks:
        block.text = block.text.replace("PATH=/usr", f"PATH={shlex.quote(str(prefix))}")
    reader = Reader(installed, blocks)
    try:
        assert "100% tests passed" in reader.follow(until="my-runtime.toml")
        [headers] = installed.folder.glob("my-runtime/build/CMakeFiles/*.dir/*.d")
        assert str(ROOT) not in headers.read_text(), "it must need nothing from the checkout"
        follow_the_runtime_guide(reader)
    finally:
        reader.close()
