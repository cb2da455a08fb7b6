"""Times an `exec` with a key beside one with a provider's token, and this build's warm claims beside another's."""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from server import Server, wait_until
from start import PAUSE, WARM_UP_ROUNDS, Contender, WarmClaims, race

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))
from sign_on import Provider


def execs(server: Server, key: str) -> Contender:
    headers = {"Authorization": f"Bearer {key}"}
    run = server.call("POST", "/runs", {"project": "red"})

    def timed() -> float:
        server.headers = headers
        began = time.perf_counter()
        result = server.call("POST", f"/runs/{run['id']}/exec", {"argv": ["true"]})
        taken = time.perf_counter() - began
        if result["exit_code"] != 0:
            raise RuntimeError(result)
        return taken

    return timed


def race_execs(program: Path, scratch: Path, rounds: int, cleanup: ExitStack) -> None:
    provider = Provider(scratch)
    provider.restart(keys=["first", "ec"])
    cleanup.callback(provider.close)
    plain = cleanup.enter_context(closing(Server(program, scratch / "plain", "projects.red = {}")))
    with_oidc = cleanup.enter_context(closing(Server(program, scratch / "oidc", provider.config())))
    plain.connect()
    with_oidc.connect()
    contenders = {
        "exec with a project's key, no sign-on": execs(plain, plain.call("POST", "/projects/red/keys", {})["key"]),
        "exec with an admin key, no sign-on": execs(plain, (plain.folder / "admin.key").read_text().strip()),
        "exec with an RS256 token": execs(with_oidc, provider.token()),
        "exec with an ES256 token": execs(with_oidc, provider.token("ec")),
    }
    race(contenders, rounds, WARM_UP_ROUNDS, 0.005)


def race_claims(programs: dict[str, Path], scratch: Path, rounds: int, cleanup: ExitStack) -> None:
    contenders: dict[str, Contender] = {}
    for name, program in programs.items():
        claims = cleanup.enter_context(closing(WarmClaims(program, scratch / name)))
        claims.connect()
        wait_until(claims.pool_is_full)
        contenders[f"warm claim, {name}"] = claims
    race(contenders, rounds, WARM_UP_ROUNDS, PAUSE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--rounds", type=int, default=300)
    parser.add_argument("--beside", type=Path, help="another build's folder, whose warm claims are timed too")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, ExitStack() as cleanup:
        race_execs(options.program, Path(folder), options.rounds, cleanup)
        if options.beside:
            programs = {"the other build": options.beside / "bin/sandmoat", "this build": options.program}
            race_claims(programs, Path(folder), options.rounds, cleanup)


if __name__ == "__main__":
    main()
