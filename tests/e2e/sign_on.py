"""A real OpenID Connect provider, a person who uses its pages, and tokens that are signed with its keys."""

import base64
import hashlib
import hmac
import html
import json
import re
import subprocess
import time
import urllib.parse
import urllib.request

from peers import Peer, free_ports
from support import BUILD, ROOT

PEOPLE = {
    "alice": {"email": "alice@example.com", "email_verified": True, "groups": ["red-team"]},
    "mallory": {"email": "alice@example.com", "email_verified": False, "groups": ["visitors"]},
}
RULES = """[
    { claim = "groups", value = "red-team", role = "member", projects = ["red"] },
    { claim = "groups", value = "blue-team", role = "member", projects = ["blue"] },
    { claim = "groups", value = "blue-readers", role = "viewer", projects = ["blue"] },
    { claim = "realm.roles", value = "auditor", role = "viewer", projects = ["*"] },
    { claim = "email", value = "root@example.com", role = "admin" },
]"""


def encoded(value):
    data = value if isinstance(value, bytes) else json.dumps(value).encode()
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Provider(Peer):
    def __init__(self, folder):
        self.folder = folder
        [self.port] = free_ports("127.0.0.1", 1)
        self.issuer = f"http://127.0.0.1:{self.port}"
        self.process = None

    def restart(self, keys=("first",), life=600, **client):
        if self.process:
            self.close()
        settings = {"port": self.port, "keys": keys, "life": life, "people": PEOPLE, "client": client}
        script, modules = ROOT / "tests/e2e/oidc_provider.mjs", BUILD / "tests/oidc/node_modules"
        self.start(
            self.folder, ["node", script, modules, json.dumps(settings)], lambda: "listening" in self.log.read_text()
        )

    def config(self, more=""):
        return f"""plugins.auth = ["auth-oidc"]
            projects = {{ red = {{}}, blue = {{}} }}
            [plugin.auth-oidc]
            issuer = "{self.issuer}"
            audience = "sandmoat"
            rules = {RULES}
            {more}"""

    def openssl(self, *arguments, data=b""):
        return subprocess.run(
            ["openssl", *arguments], input=data, cwd=self.folder, check=True, capture_output=True
        ).stdout

    def token(self, key="first", header=None, **claims):
        """As the provider would sign it. A claim that is None is left out."""
        header = {"alg": "ES256" if key.startswith("ec") else "RS256", "kid": key} | (header or {})
        claims = (
            {"iss": self.issuer, "aud": "sandmoat", "sub": "alice", "exp": time.time() + 600} | PEOPLE["alice"] | claims
        )
        signed = ".".join(encoded({k: v for k, v in part.items() if v is not None}) for part in (header, claims))
        if header["alg"] == "none":
            return signed + "."
        if header["alg"] == "HS256":
            public_key = self.openssl("pkey", "-in", f"{key}.pem", "-pubout")
            return f"{signed}.{encoded(hmac.digest(public_key, signed.encode(), hashlib.sha256))}"
        signature = self.openssl("dgst", "-sha256", "-sign", f"{key}.pem", data=signed.encode())
        if header["alg"] == "ES256":
            numbers = re.findall(
                r"INTEGER\s*:(\w+)", self.openssl("asn1parse", "-inform", "DER", data=signature).decode()
            )
            signature = b"".join(int(number, 16).to_bytes(32, "big") for number in numbers)
        return f"{signed}.{encoded(signature)}"


def confirm_device(url, name):
    """Submits each of the provider's forms in turn, as `name`."""
    browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
    data = None
    for _ in range(6):
        with browser.open(url, data, timeout=30) as answer:
            page, url = answer.read().decode(), answer.url
        if "You are signed in" in page:
            return
        action = re.search(r'<form[^>]* action="([^"]+)"', page)
        url = html.unescape(action[1]) if action else url
        fields = dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page)) | {"name": name}
        data = urllib.parse.urlencode(fields).encode()
    raise AssertionError(page)


def log_in(sandmoat, name, *flags, confirm=confirm_device):
    """Returns the status of `sandmoat login`, and what it said after the page to open."""
    process = sandmoat.start("login", *flags, text=True)
    first = process.stderr.readline()
    found = re.search(r"open (http\S+) in a browser", first)
    assert found, first
    confirm(found[1], name)
    said = process.communicate(timeout=60)[1]
    return process.returncode, said
