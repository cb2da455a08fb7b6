"""The command `sandmoat-temporal-worker`."""

import argparse
import asyncio
import logging
import signal
import sys

from . import AsyncSandmoat, SandmoatError


async def work(arguments: argparse.Namespace) -> None:
    from temporalio.client import Client
    from temporalio.envconfig import ClientConfig
    from temporalio.worker import Worker

    from .temporal import Activities, RunWorkflow, TaskWorkflow

    config = ClientConfig.load_client_connect_config()
    config["target_host"] = arguments.address or config.get("target_host") or "127.0.0.1:7233"
    config["namespace"] = arguments.namespace or config.get("namespace") or "default"
    stop = asyncio.Event()
    async with AsyncSandmoat() as sandmoat:
        await sandmoat.request("GET", "/v1/pools?limit=1")
        temporal = await Client.connect(**config)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        workflows = [TaskWorkflow, RunWorkflow]
        activities = Activities(sandmoat).all()
        async with Worker(temporal, task_queue=arguments.task_queue, workflows=workflows, activities=activities):
            print(f"sandmoat: working on the task queue {arguments.task_queue}", file=sys.stderr)
            await stop.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description="A Temporal worker for the server in SANDMOAT_URL, or the local one.")
    parser.add_argument("--address", help="Temporal's HOST:PORT [TEMPORAL_ADDRESS]. Default: 127.0.0.1:7233")
    parser.add_argument("--namespace", help="Temporal's namespace [TEMPORAL_NAMESPACE]. Default: default")
    parser.add_argument("--task-queue", default="sandmoat", help="Default: sandmoat")
    arguments = parser.parse_args()
    logging.basicConfig()
    try:
        asyncio.run(work(arguments))
    except ModuleNotFoundError as error:
        sys.exit(f"sandmoat: {error}; install this package with its `temporal` extra")
    except (SandmoatError, RuntimeError) as error:
        sys.exit(f"sandmoat: {error}")
