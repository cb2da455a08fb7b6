"""The check in scripts/lint that includes point one way."""

import subprocess
import sys

import pytest
from support import ROOT

HEADERS = {
    "core/runs.hpp": "",
    "core/json.hpp": "",
    "host/control/control.hpp": "",
    "host/control/parts.hpp": '#include "core/runs.hpp"',
    "host/control/leaky.hpp": '#include "host/control/parts.hpp"',
    "host/rest/api.hpp": '#include "host/control/control.hpp"',
    "plugins/drive/paths.hpp": "#include <sandmoat/plugin.hpp>",
    "sdk/include/sandmoat/plugin.hpp": "#include <string>",
}


def check(folder, files):
    for name, text in (HEADERS | files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
    command = [sys.executable, "-B", ROOT / "scripts/lib/check_includes.py", folder]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_includes_that_point_down_pass(tmp_path):
    assert check(tmp_path, {"cli/a.cpp": '#include "host/rest/api.hpp"'}).returncode == 0


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("core/a.cpp", '"host/control/control.hpp"'),
        ("host/control/a.cpp", '"host/rest/api.hpp"'),
        ("host/control/a.cpp", '"core/json.hpp"'),
        ("host/rest/a.cpp", '"host/control/leaky.hpp"'),
        ("plugins/web-search/a.cpp", '"drive/paths.hpp"'),
        ("plugins/drive/a.cpp", '"../../core/runs.hpp"'),
        ("sdk/include/sandmoat/a.hpp", "<core/runs.hpp>"),
        ("guest/a.cpp", '"core/runs.hpp"'),
    ],
)
def test_an_include_that_points_the_wrong_way_is_named(tmp_path, file, header):
    result = check(tmp_path, {file: "#include " + header})
    assert result.returncode == 1 and result.stderr.startswith(file)
