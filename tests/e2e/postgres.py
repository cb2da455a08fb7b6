"""The tests' own PostgreSQL server, on loopback or the cluster's node. It takes only TLS and a password."""

import os
import shutil
import socket
import subprocess
import tempfile
import urllib.parse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from support import BUILD, IS_ROOT

PASSWORD = "hunter2 'p@ss:\\w=rd/"
NOBODY = 65534


class Postgres:
    def __init__(self, certificates, address="127.0.0.1"):
        self.address = address
        self.folder = Path(tempfile.mkdtemp(prefix="sandmoat-postgres-"))
        self.certificates = certificates
        self.databases = 0
        with socket.create_server((address, 0)) as probe:
            self.port = probe.getsockname()[1]
        for name in ("good.pem", "good.key"):
            shutil.copy(certificates / name, self.folder)
        rules = "local all all trust\nlocal replication all trust\nhostssl all all samenet scram-sha-256\n"
        (self.folder / "hba").write_text(rules)
        for path in [self.folder, *self.folder.iterdir()] if IS_ROOT else []:
            os.chown(path, NOBODY, NOBODY)
        # Under root the server runs as another user, who may be unable to reach the build folder.
        shutil.copytree(
            BUILD / "postgres/usr",
            self.folder / "usr",
            symlinks=True,
            ignore=shutil.ignore_patterns("bitcode", "locale", "man"),
        )
        [self.programs] = self.folder.glob("usr/lib/postgresql/*/bin")
        self.call("initdb", "--no-sync", "--encoding=UTF8", "--username=admin", "data")
        with (self.folder / "data/postgresql.conf").open("a") as settings:
            settings.write(
                f"port = {self.port}\nlisten_addresses = '{address}'\nunix_socket_directories = '{self.folder}'\n"
            )
            settings.write("ssl = on\nssl_cert_file = '../good.pem'\nssl_key_file = '../good.key'\n")
            settings.write(f"hba_file = '{self.folder}/hba'\nfsync = off\nmax_connections = 200\n")
        self.start()
        self.query("postgres", f"CREATE ROLE sandmoat LOGIN PASSWORD $${PASSWORD}$$")

    def call(self, program, *arguments):
        owner = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if IS_ROOT else {}
        done = subprocess.run(
            [self.programs / program, *arguments], cwd=self.folder, env={}, capture_output=True, text=True, **owner
        )
        assert done.returncode == 0, done
        return done.stdout

    def start(self):
        self.call("pg_ctl", "start", "--wait", "-D", "data", "-l", "log")

    def stop(self):
        """As a crash does, with no checkpoint."""
        self.call("pg_ctl", "stop", "--wait", "-D", "data", "-m", "immediate")

    @contextmanager
    def standby(self) -> Iterator[int]:
        """Runs a streaming standby of this server, and gives its port."""
        where = ["-h", self.folder, "-p", str(self.port), "-U", "admin"]
        self.call("pg_basebackup", *where, "--no-sync", "--checkpoint=fast", "--write-recovery-conf", "-D", "standby")
        with socket.create_server((self.address, 0)) as probe:
            port = probe.getsockname()[1]
        self.call("pg_ctl", "start", "--wait", "-D", "standby", "-l", "standby.log", "-o", f"-p {port}")
        try:
            yield port
        finally:
            self.call("pg_ctl", "stop", "--wait", "-D", "standby", "-m", "immediate")
            shutil.rmtree(self.folder / "standby")

    def query(self, database, *statements):
        commands = [word for statement in statements for word in ("-c", statement)]
        return self.call(
            "psql",
            "-qAtX",
            "-v",
            "ON_ERROR_STOP=1",
            "-h",
            self.folder,
            "-p",
            str(self.port),
            "-U",
            "admin",
            database,
            *commands,
        ).strip()

    def dump(self, database):
        where = ["-h", self.folder, "-p", str(self.port), "-U", "admin"]
        return self.call("pg_dump", "--inserts", "--no-owner", *where, database)

    def new_database(self):
        self.databases += 1
        self.query("postgres", f"CREATE DATABASE test{self.databases} OWNER sandmoat")
        return f"test{self.databases}"

    def url(self, database, host="a.test"):
        login = "sandmoat:" + urllib.parse.quote(PASSWORD, safe="")
        return f"postgres://{login}@{host}:{self.port}/{database}?hostaddr={self.address}&sslmode=verify-full&sslrootcert={self.certificates}/ca.pem"

    def url_for_a_pod(self, database):
        """A Pod does not have the CA's file."""
        return self.url(database).split("&")[0] + "&sslmode=require"

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)
