"""Times a sandbox's calls while another floods the host, beside the same calls on a quiet host."""

import argparse
import random
import statistics
import sys
import tempfile
import time
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

from floods import FLOODS, flooding  # noqa: E402
from support import Sandmoat  # noqa: E402

CALLS = 200


def sample(neighbour: Any) -> list[float]:
    """Each call goes through the API, the store, the guest and the gateway."""
    times = []
    for _ in range(CALLS):
        time.sleep(0.005)
        began = time.perf_counter()
        with neighbour.server.open("POST", neighbour.path + "/exec", {"argv": ["sandmoat-cli", "whoami"]}) as answer:
            if neighbour.id.encode() not in (body := answer.read()):
                raise RuntimeError(body)
        times.append((time.perf_counter() - began) * 1000)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    times: dict[str, list[float]] = {name: [] for name in ("none", *FLOODS)}
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        closing(Sandmoat(Path(folder), options.program)) as user,
    ):
        server = user.serve("identity.enabled = true")
        neighbour = server.create()
        order = random.Random(1)
        for _ in range(options.rounds):
            for name in order.sample(list(times), len(times)):
                with flooding(server, name) if name in FLOODS else nullcontext():
                    times[name] += sample(neighbour)
    p99 = {name: statistics.quantiles(every, n=100, method="inclusive")[98] for name, every in times.items()}
    print(f"{'flood':14}{'median ms':>10}{'p99 ms':>10}{'ratio':>8}")
    for name, every in times.items():
        print(f"{name:14}{statistics.median(every):10.1f}{p99[name]:10.1f}{p99[name] / p99['none']:8.2f}")


if __name__ == "__main__":
    main()
