"""Whatever may have cut a command's results short is named, also when the command exits with 0."""

import pytest

HOG = "python3 -c 'b\"x\" * 300_000_000' 2>/dev/null; true"
FILL = "head -c 3M /dev/zero >out/cut 2>/dev/null; true"


def bash(sandmoat, script, *flags, **options):
    return sandmoat("run", *flags, "--", "bash", "-c", script, **options)


def test_an_artifact_that_a_filter_writes_is_whole(sandmoat):
    for _ in range(5):
        assert bash(sandmoat, "seq 200000 > >(sort -rn >out/sorted)", "--out", "got").err == ""
        assert (sandmoat.folder / "got/sorted").read_text().split() == [str(n) for n in range(200_000, 0, -1)]


def test_a_filter_that_does_not_finish_is_named_and_fails_the_run(sandmoat):
    said = bash(sandmoat, "seq 9 > >(sleep 90; sort >out/sorted)", "--out", "got", status=125).err
    assert "still running" in said and "sleep" in said


def test_a_server_that_ignores_a_pipe_on_its_stdin_does_not_fail_the_run(sandmoat):
    code = "from subprocess import *; Popen(['sleep', '90'], stdin=PIPE)"
    assert "still running" in sandmoat.python(code, "--out", "got").err


def test_a_background_job_that_is_killed_is_named(sandmoat):
    result = sandmoat.sh("sleep 90 & echo ok", "--out", "got")
    assert (result.out, "still running" in result.err, "sleep" in result.err) == ("ok\n", True, True)


@pytest.mark.parametrize(
    ("script", "flag", "size"),
    [(FILL, "--disk", "2MiB"), (FILL + "; sleep 0.3; rm out/cut", "--disk", "2MiB"), (HOG, "--memory", "64MiB")],
)
def test_a_limit_that_was_hit_is_named(sandmoat, script, flag, size):
    assert f"of {size}; raise it with {flag}" in sandmoat.sh(script, flag, size, "--out", "got").err


def test_each_command_that_hits_a_limit_names_it_and_no_other_does(sandmoat, server):
    run = server.create(limits={"memory": "64MiB", "disk": "2MiB"})
    for _ in range(2):
        assert run.exec(HOG)["limits_reached"] == ["memory"]
        assert "--memory" in sandmoat("exec", run.id, "--", "sh", "-c", HOG).err
        assert "--disk" in sandmoat("exec", run.id, "--", "sh", "-c", FILL).err
        assert "--disk" not in sandmoat("exec", run.id, "--", "rm", "out/cut").err


def test_a_turn_that_hits_a_limit_names_it(sandmoat, server):
    assert "--disk" in sandmoat("prompt", server.create(limits={"disk": "2MiB"}).id, FILL).err
