"""What the file routes tell a caller and the audit trail."""

import io
import os
import tarfile

from support import guest_of, make_tar, proc

REASON = "SCHILY.xattr.user.sandmoat.skipped"


def paths(run, kind):
    return [event["data"]["path"] for event in run.events(kind)]


def test_a_tar_with_all_accounts_for_everything(run):
    run.sh("""cd out; echo 1 >é; ln -s "$(printf '\\377')" link; mkfifo pipe; truncate -s 1T sparse
        mkdir closed; touch locked "$(printf 'raw\\377')"; chmod 0 closed locked""")
    for route in ("/artifacts", "/archive/out/"):
        with tarfile.open(fileobj=io.BytesIO(run.request("GET", route + "?all=true").body)) as archive:
            members = {member.name: member for member in archive}
        assert (members.pop("é").size, members.pop(os.fsdecode(b"raw\xff")).isfile()) == (2, True)
        assert members.pop("link").linkname == os.fsdecode(b"\xff")
        assert all(member.isfifo() for member in members.values())
        assert {name: member.pax_headers[REASON] for name, member in members.items()} == {
            "closed": "Permission denied",
            "locked": "Permission denied",
            "pipe": "a device, pipe or socket",
            "sparse": "it would make the copy larger than the run's `disk` limit",
        }
    assert [event["data"]["count"] for event in run.events("files.skipped")] == [4, 4]


def test_uploads_and_downloads_name_their_paths(sandmoat, server):
    (sandmoat.folder / "repo").mkdir()
    (sandmoat.folder / "repo/a").write_text("1")
    made = sandmoat.json("create", "--in", "repo", "--in", "repo:.", "--in", "repo/a:x/y")
    sandmoat("cp", "repo/a", f"{made['id']}:out/")
    sandmoat("cp", f"{made['id']}:repo", "copy")
    route = f"/v1/runs/{made['id']}"
    for target in ("/files/x/y", "/archive/", "/artifacts", "/files/repo/"):
        server.request("GET", route + target)
    events = server.get(route + "/events?limit=1000")["items"]
    assert [(event["type"], event["data"]["path"]) for event in events if event["type"].startswith("files.")] == [
        *[("files.written", path) for path in ("repo", ".", "x/y", "out/a")],
        *[("files.read", path) for path in ("repo", "x/y", ".", "out")],
    ]


def test_a_tar_of_many_top_paths_leaves_few_events(run):
    names = [f"f{index}" for index in range(100)]
    run.request("PUT", "/archive/", make_tar(*[(name, b"") for name in names]))
    assert paths(run, "files.written") == [*names[:20], "."]


def test_a_paged_listing_reads_its_folder_once(run):
    run.sh("mkdir many; cd many; seq 20000 | xargs touch")

    def guest_ticks():
        return sum(map(int, proc(guest_of(run.sandbox), "stat").split()[13:15]))

    before = guest_ticks()
    assert len(run.get("/files/many/?cursor=19999")["items"]) == 1
    one_pass = guest_ticks() - before
    names, cursor = [], "0"
    while cursor:
        page = run.request("GET", f"/files/many/?limit=250&cursor={cursor}").json
        names += [item["name"] for item in page["items"]]
        cursor = page["next"]
    assert names == sorted(str(number) for number in range(1, 20001))
    assert guest_ticks() - before - one_pass < 5 * one_pass + 10  # From the start each time, it is 40 passes.
    assert run.get("/files/many/?limit=2&cursor=250")["items"][0]["name"] == names[250]
