"""Solves for conda-forge packages, as a process of its own: the channel's index takes hundreds of MB to read.

Reads a JSON request on stdin, and prints the records.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler
from rattler.exceptions import SolverError
from rattler.networking import AddHeadersMiddleware, RetryMiddleware

NO_SOLUTION = 2


async def solve(request: dict[str, Any]) -> list[list[dict[str, Any]]]:
    """The records of each of the request's environments."""
    system = {"__glibc": request["glibc"], "__unix": "0", "__linux": "3.10"}
    virtual = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in system.items()
    ]

    def headers(host: str, path: str) -> dict[str, str] | None:
        return request["headers"] if host == request["host"] else None

    client = rattler.Client([RetryMiddleware(), AddHeadersMiddleware(headers)], timeout=request["timeout"])
    gateway = rattler.Gateway(cache_dir=Path(request["cache"]), client=client)
    solutions = []
    for specs in request["environments"]:
        records = await rattler.solve(
            [request["channel"]], specs, gateway, platforms=["linux-64", "noarch"], virtual_packages=virtual
        )
        solutions.append(
            [
                {
                    "name": record.name.normalized,
                    "version": str(record.version),
                    "filename": record.file_name,
                    "size": record.size or 0,
                    "sha256": record.sha256.hex() if record.sha256 else "",
                    "location": record.subdir,
                }
                for record in records
            ]
        )
    return solutions


def main() -> int:
    try:
        print(json.dumps(asyncio.run(solve(json.load(sys.stdin)))), flush=True)
    except Exception as error:
        print(error, flush=True)
        if isinstance(error, SolverError) and "Cannot solve" in str(error):
            return NO_SOLUTION
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main())  # rattler's threads can crash an interpreter that is shutting down
