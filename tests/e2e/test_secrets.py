"""Secrets that change while a server runs: in files, and in a real Vault."""

import base64
import itertools
import shutil
import ssl
import time

import pytest
from outside import SECRET, curl, make_api_certificate
from sign_on import encoded
from support import FIXTURES, eventually
from test_plugins import passes
from test_roles import trail
from vault import ROOT_TOKEN

FROM_VAULT = '{ from = "secrets-vault", path = "secret/git", field = "token" }'


def git_credential(value):
    return f'[credentials.git]\nhosts = ["a.test"]\nvalue = {value}\n'


def sent_value(outside, run):
    status, _ = curl(run, "https://a.test/")
    return outside.requests[-1].headers["Authorization"] if status == 200 else status


def states(server, count):
    return [event["data"]["state"] for event in trail(server, "secret.state", count)]


class MountedSecret:
    """A folder that changes as a Secret's volume does: its files are links into `..data`, which is swapped."""

    def __init__(self, folder):
        self.folder, self.versions = folder, itertools.count()

    def write(self, **files):
        version = self.folder / f"..{next(self.versions)}"
        version.mkdir(parents=True)
        for name, text in files.items():
            (version / name).write_text(text)
            if not (self.folder / name).is_symlink():
                (self.folder / name).symlink_to(f"..data/{name}")
        old = (self.folder / "..data").resolve()
        (self.folder / "..new").symlink_to(version.name)
        (self.folder / "..new").rename(self.folder / "..data")
        shutil.rmtree(old, ignore_errors=True)


def test_a_swapped_link_changes_the_credential_the_admin_key_and_the_certificate(sandmoat, outside):
    mounted = MountedSecret(sandmoat.folder / "mounted")

    def write(number):
        stem = make_api_certificate(sandmoat.folder / f"api{number}")
        pem, key = (stem.with_suffix(suffix).read_text() for suffix in (".pem", ".key"))
        mounted.write(git=f"token-{number}-0123456789", admin=f"admin-{number}-0123456789", pem=pem, key=key)
        sandmoat.env["SANDMOAT_CA_FILE"] = f"{stem}.pem"
        return pem

    write(1)
    config = f"""[server]
        admin_keys = [{{ file = "{mounted.folder}/admin" }}]
        tls = {{ certificate = "{mounted.folder}/pem", key = {{ file = "{mounted.folder}/key" }} }}
        {git_credential(f'{{ file = "{mounted.folder}/git" }}')}"""
    server = outside.serve(config)
    run = sandmoat("create", "--credential", "git").out.strip()
    outside.routes["/echo"] = lambda handler, request: handler.reply("it was token-1-0123456789")
    outside.configure(config + "[templates.unasked]")  # An edit waits for a reload.
    certificate = write(2)
    eventually(lambda: ssl.get_server_certificate(("127.0.0.1", server.port)) == certificate)

    def call():
        answer = sandmoat("exec", run, "--", "curl", "-fsS", "https://a.test/echo", status=None)
        return (
            answer.status == 0 and outside.requests[-1].headers["Authorization"] == "token-2-0123456789" and answer.out
        )

    assert "token-1" not in eventually(call), "the last value is still masked"
    assert "does not know this key" in sandmoat.fails("ls", env={"SANDMOAT_API_KEY": "admin-1-0123456789"})
    assert "no template" in sandmoat.fails("create", "--template", "unasked")
    assert "0123456789" not in server.log + sandmoat("events").out


def test_a_file_that_goes_missing_keeps_its_value_and_a_bad_one_is_withdrawn_alone(sandmoat, outside):
    file = sandmoat.folder / "git"
    file.write_text("first-0123456789")
    server = outside.serve(git_credential(f'{{ file = "{file}" }}'))
    run = server.create(credentials=["git"], allow=["a.test"])
    file.unlink()
    assert states(server, 1) == ["stale"] and "last good value stays in use" in server.log
    assert 'sandmoat_secrets{state="stale"} 1' in server.request("GET", "/metrics").body.decode()
    assert sent_value(outside, run) == "first-0123456789"
    file.write_text("two\nlines")
    eventually(lambda: sent_value(outside, run) == 403)
    assert eventually(lambda: run.events("egress.denied"))[0]["data"]["reason"] == "credential_lapsed"
    assert all("Authorization" in request.headers for request in outside.requests)
    assert states(server, 2) == ["stale", "unusable"]
    assert 'sandmoat_secrets{state="unusable"} 1' in server.request("GET", "/metrics").body.decode()
    assert "line break" in server.post("/v1/runs", {"credentials": ["git"]}, status=400)["detail"]
    file.write_bytes("\ufeffsecond-0123456789\r\n".encode())
    eventually(lambda: sent_value(outside, run) == "second-0123456789")


def test_the_previous_value_is_still_masked_after_a_reload(sandmoat, outside):
    file = sandmoat.folder / "git"
    file.write_text("first-0123456789")
    server = outside.serve(git_credential(f'{{ file = "{file}" }}'))
    outside.routes["/"] = lambda handler, request: handler.reply("you once sent first-0123456789")
    file.write_text("second-0123456789")
    assert server.post("/v1/reload")["rejected"] == []
    run = server.create(credentials=["git"])
    assert sent_value(outside, run) == "second-0123456789"
    answer = run.sh("curl -sS https://a.test/")
    assert "you once sent" in answer and "first-0123456789" not in answer


def test_deleting_or_emptying_its_file_revokes_an_admin_key(sandmoat):
    files = {name: sandmoat.folder / name for name in ("ada", "bob", "eve")}
    for name, file in files.items():
        file.write_text(name * 8)
    listed = ", ".join(f'{{ file = "{file}" }}' for file in files.values())
    server = sandmoat.serve(f"server.admin_keys = [{listed}]")
    server.key = "ada" * 8
    files["bob"].unlink()
    files["eve"].write_text("")
    assert states(server, 2) == ["expired"] * 2
    for name in ("bob", "eve"):
        server.get("/v1/runs", key=name * 8, status=401)
    files["bob"].write_text("bob" * 8)
    assert states(server, 3)[2] == "current" and server.get("/v1/whoami", key="bob" * 8)["actor"] == "admin:bob"


def test_a_certificate_is_kept_until_its_new_key_has_come_and_a_ca_waits_for_a_restart(sandmoat, certificates):
    old, new = (make_api_certificate(sandmoat.folder / name) for name in ("old", "new"))
    shutil.copy(certificates / "ca.key", sandmoat.folder)
    server = sandmoat.serve(f"""server.tls = {{ certificate = "{old}.pem", key = {{ file = "{old}.key" }} }}
        ca.interception = {{ certificate = "{certificates}/ca.pem", key = {{ file = "{sandmoat.folder}/ca.key" }} }}""")
    before = ssl.get_server_certificate(("127.0.0.1", server.port))
    shutil.copy(f"{new}.pem", f"{old}.pem")
    shutil.copy(f"{new}.key", sandmoat.folder / "ca.key")
    eventually(lambda: "keeps its last certificate" in server.log and "which needs a restart" in server.log)
    assert ssl.get_server_certificate(("127.0.0.1", server.port)) == before
    shutil.copy(f"{new}.key", f"{old}.key")
    eventually(lambda: ssl.get_server_certificate(("127.0.0.1", server.port)) != before)


@pytest.mark.postgres
def test_new_connections_to_postgresql_take_a_new_password(sandmoat, postgres):
    user, file = f"{sandmoat.database}_user", sandmoat.folder / "url"
    url = f"postgresql://{user}:{{}}@127.0.0.1:{postgres.port}/{sandmoat.database}"
    postgres.query(sandmoat.database, f"CREATE ROLE {user} LOGIN SUPERUSER PASSWORD 'first'")
    file.write_text(url.format("first"))
    sandmoat.always = sandmoat.always.replace('env = "DATABASE_URL"', f'file = "{file}"')
    server = sandmoat.serve("")
    file.write_text(url.format("second"))
    cut = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{user}'"
    postgres.query(sandmoat.database, f"ALTER ROLE {user} PASSWORD 'second'", cut)
    eventually(server.answers)
    assert server.post("/v1/reload")["needs_restart"] == []


def test_a_source_built_from_the_template_gives_a_command_its_secret(sandmoat, outside):
    (sandmoat.folder / "git").write_text(SECRET)
    sandmoat.always += (
        f'plugins.secrets = ["{FIXTURES}/template-secrets.so"]\nplugin.my-plugin.folder = "{sandmoat.folder}"\n'
    )
    outside.configure(git_credential('{ from = "my-plugin", name = "git" }'))
    sandmoat.sh("curl -fsS https://a.test/", "--credential", "git")
    assert outside.requests[-1].headers["Authorization"] == SECRET
    (sandmoat.folder / "git").unlink()
    sandmoat.sh("true")
    assert "cannot be read from my-plugin (name git)" in sandmoat.fails("run", "--credential", "git", "--", "true")
    outside.configure(git_credential('{ from = "other", name = "git" }'))
    assert "Name it in `plugins.secrets`" in sandmoat.fails("config", "check")


def use_vault(outside, vault, login, tables=""):
    table = f'plugin.secrets-vault = {{ url = "{vault.url}", refresh = "5s", {login} }}'
    outside.sandmoat.always += f'plugins.secrets = ["secrets-vault"]\n{table}\n'
    return outside.serve(git_credential(FROM_VAULT) + tables)


@pytest.mark.services
def test_a_credential_is_rotated_in_vault_while_a_run_makes_requests(sandmoat, outside, vault):
    vault.put("git", token="first-0123456789")
    vault.put("admin", key="admin-key-0123456789")
    sandmoat.env["VAULT_TOKEN"] = vault.token(period="7s")  # It lapses unless it is renewed.
    admin_keys = '[server]\nadmin_keys = [{ from = "secrets-vault", path = "secret/admin", field = "key" }]'
    server = use_vault(outside, vault, 'token = { env = "VAULT_TOKEN" }', admin_keys)
    server.key = "admin-key-0123456789"
    seen = {}
    outside.routes["/"] = lambda handler, request: (
        seen.setdefault(request.headers["Authorization"], time.time()),
        handler.reply("ok"),
    )
    run = server.create(credentials=["git"])
    process = run.spawn("until [ -e stop ]; do curl -fsS -o /dev/null https://a.test/ || exit 1; sleep 0.02; done")
    eventually(lambda: seen)
    for number in range(3):
        value, changed_at = f"rotated-{number}-0123456789", time.time()
        vault.put("git", token=value)
        print("in use after", eventually(lambda value=value: seen.get(value)) - changed_at)
    run.sh("touch stop")
    assert run.get(process + "?wait=true")["exit_code"] == 0
    sent = [value for value, _ in itertools.groupby(request.headers["Authorization"] for request in outside.requests)]
    assert sent == list(seen) and len(sent) == 4 and states(server, 3) == ["current"] * 3
    assert run.id in sandmoat("ls").out, "the command line finds the admin key in Vault"


@pytest.mark.services
def test_the_last_good_value_lasts_until_it_expires_and_a_deleted_one_goes_at_once(sandmoat, outside, vault):
    vault.put("git", token=SECRET)
    sandmoat.env["VAULT_TOKEN"] = ROOT_TOKEN
    server = use_vault(outside, vault, 'token = { env = "VAULT_TOKEN" }, lifetime = "9s", timeout = "300ms"')
    run = server.create(credentials=["git"])
    vault.freeze()
    [stale] = trail(server, "secret.state")
    assert stale["data"]["state"] == "stale" and stale["data"]["expires_at"] and "stays in use until" in server.log
    assert sent_value(outside, run) == SECRET and "stays in use" in server.post("/v1/reload")["warnings"][0]
    eventually(lambda: sent_value(outside, run) == 403)
    assert "has expired" in server.post("/v1/runs", {"credentials": ["git"]}, status=400)["detail"]
    vault.thaw()
    eventually(lambda: sent_value(outside, run) == SECRET)
    vault.call("secret/data/git", method="DELETE")
    assert states(server, 4) == ["stale", "expired", "current", "expired"]
    eventually(lambda: sent_value(outside, run) == 403)
    assert SECRET not in server.log and ROOT_TOKEN not in server.log


@pytest.mark.services
def test_approle_logs_in_again_when_its_token_is_revoked(sandmoat, outside, vault):
    vault.put("git", token="first-0123456789")
    vault.call("sys/auth/approle", {"type": "approle"})
    vault.call("auth/approle/role/moat", {"token_policies": ["reader"]})
    role_id = vault.call("auth/approle/role/moat/role-id")["data"]["role_id"]
    sandmoat.env["SECRET_ID"] = vault.call("auth/approle/role/moat/secret-id", {})["data"]["secret_id"]
    server = use_vault(outside, vault, f'approle = {{ role_id = "{role_id}", secret_id = {{ env = "SECRET_ID" }} }}')
    run = server.create(credentials=["git"])
    vault.call("sys/leases/revoke-prefix/auth/approle", {})
    vault.put("git", token="second-0123456789")
    eventually(lambda: sent_value(outside, run) == "second-0123456789")
    assert states(server, 1) == ["current"]
    assert "Vault answered the login with status 400" in sandmoat.fails("config", "check", env={"SECRET_ID": "wrong"})


@pytest.mark.services
def test_kubernetes_login_and_what_is_said_of_a_wrong_reference(sandmoat, outside, vault, webhook):
    """Vault is real. The API server that it asks to review the token is scripted."""
    account = {"namespace": "moat", "serviceaccount": {"name": "host", "uid": "u1"}}
    claims = {
        "iss": "kubernetes/serviceaccount",
        "sub": "system:serviceaccount:moat:host",
        "aud": ["vault"],
        "kubernetes.io": account,
    }
    jwt = f"{encoded({'alg': 'RS256'})}.{encoded(claims)}.{base64.b64encode(b'signed').decode()}"
    (sandmoat.folder / "jwt").write_text(jwt + "\n")
    user = {"username": claims["sub"], "uid": "u1"}
    webhook.answer = lambda asked: {
        "status": {"authenticated": asked["spec"]["token"] == jwt, "user": user, "audiences": ["vault"]}
    }
    vault.put("git", token=SECRET)
    vault.call("sys/auth/kubernetes", {"type": "kubernetes"})
    ca = (outside.certificates / "ca.pem").read_text()
    vault.call(
        "auth/kubernetes/config",
        {"kubernetes_host": webhook.url.removesuffix("/hook/"), "kubernetes_ca_cert": ca, "disable_local_ca_jwt": True},
    )
    bound = {"bound_service_account_names": "host", "bound_service_account_namespaces": "moat", "audience": "vault"}
    vault.call("auth/kubernetes/role/moat", bound | {"token_policies": ["reader"]})
    server = use_vault(outside, vault, f'kubernetes = {{ role = "moat", token_file = "{sandmoat.folder}/jwt" }}')
    assert sent_value(outside, server.create(credentials=["git"])) == SECRET
    server.stop()
    (sandmoat.state / "sandmoat.db").unlink()
    passes(sandmoat, "secrets-vault", 8)

    for written, wrong, cause in [
        ("secret/git", "secret/data/git", "`path` must leave out data/"),
        ("secret/git", "secret/../sys/x", "it needs a `path`"),
        ("secret/git", "other/git", "status 403"),
        ('"token"', '"nothing"', "has no such field"),
        ("field", "feild", "`feild` is not a known key"),
    ]:
        outside.configure(git_credential(FROM_VAULT.replace(written, wrong)))
        said = sandmoat.fails("config", "check")
        assert cause in said and "`credentials.git.value`" in said and said.count("\n") == 1, said
