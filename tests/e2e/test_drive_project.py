"""Which project's drive the `drive` commands use when there is no `--project`."""

from test_drive import Drive, url


def test_a_project_s_key_needs_no_project_flag(sandmoat):
    server = Drive(sandmoat, None).serve()
    sandmoat.env["SANDMOAT_API_KEY"] = server.post("/v1/projects/red/keys")["key"]
    sandmoat("drive", "put", "-", "note", input=b"scarlet")
    assert server.request("GET", url("note", "red")).body == b"scarlet"
    assert [item["name"] for item in sandmoat.json("drive", "ls")["items"]] == ["note"]
    assert [item["path"] for item in sandmoat.json("drive", "search", "scarlet")["items"]] == ["note"]
    assert sandmoat.json("drive", "usage")["entries"] == 1
    sandmoat("drive", "get", "note")
    assert (sandmoat.folder / "note").read_bytes() == b"scarlet"
    sandmoat("drive", "rm", "note")
    assert "blue" in sandmoat.fails("drive", "ls", "--project", "blue")


def test_an_admin_gets_the_default_project_even_beside_a_single_other(sandmoat):
    server = sandmoat.serve('[projects.amber]\nceiling = { drive = "write" }\n')
    sandmoat("drive", "put", "-", "note", input=b"plain")
    assert server.request("GET", url("note")).body == b"plain"
