"""Solves for conda-forge packages, as a process of its own: the channel's index takes hundreds of MB to read.

Each line on stdin is JSON. The first names the channel, and each later one an environment. That is answered with one
line, which has the `records` of the solution, the reason why it is `unsolvable`, or the `error` of the channel.
"""

import asyncio
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import rattler
from rattler.exceptions import InvalidMatchSpecError, SolverError
from rattler.networking import AddHeadersMiddleware, RetryMiddleware


def open_gateway(channel: dict[str, Any]) -> rattler.Gateway:
    """The gateway keeps what it has read of the index, so every environment after the first is quick."""

    def headers(host: str, path: str) -> dict[str, str] | None:
        return channel["headers"] if host == channel["host"] else None

    client = rattler.Client([RetryMiddleware(), AddHeadersMiddleware(headers)], timeout=channel["timeout"])
    return rattler.Gateway(cache_dir=Path(channel["cache"]), client=client)


async def solve(environment: dict[str, Any], url: str, gateway: rattler.Gateway) -> dict[str, Any]:
    system = {"__glibc": environment["glibc"], "__unix": "0", "__linux": "3.10"}
    virtual = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in system.items()
    ]
    try:
        records = await rattler.solve(
            [url],
            environment["specs"],
            gateway,
            platforms=[environment["folder"], "noarch"],
            virtual_packages=virtual,
            constraints=environment["constraints"],
        )
    except (InvalidMatchSpecError, SolverError) as error:
        if isinstance(error, SolverError) and "Cannot solve" not in str(error):
            raise
        return {"unsolvable": str(error).strip()}
    return {"records": [_fields(record) for record in records]}


def _fields(record: rattler.RepoDataRecord) -> dict[str, Any]:
    return {
        "name": record.name.normalized,
        "version": str(record.version),
        "filename": record.file_name,
        "size": record.size or 0,
        "sha256": record.sha256.hex() if record.sha256 else "",
        "location": record.subdir,
        "requires": [re.split(r"[\s=<>!~\[]", line)[0] for line in record.depends],
    }


async def answer_each_line() -> None:
    try:
        channel = json.loads(sys.stdin.readline())
        gateway = open_gateway(channel)
        for line in sys.stdin:
            print(json.dumps(await solve(json.loads(line), channel["url"], gateway)), flush=True)
    except Exception as error:
        print(json.dumps({"error": str(error)}), flush=True)


if __name__ == "__main__":
    asyncio.run(answer_each_line())
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
