"""Solves for conda-forge packages, as a process of its own: the channel's index takes hundreds of MB to read.

Reads a JSON request on stdin, and prints the records of each environment, or the reason why it has none.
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


async def solve(request: dict[str, Any]) -> list[list[dict[str, Any]] | str]:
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
    solutions: list[list[dict[str, Any]] | str] = []
    for environment in request["environments"]:
        try:
            records = await rattler.solve(
                [request["channel"]],
                environment["specs"],
                gateway,
                platforms=[environment["folder"], "noarch"],
                virtual_packages=virtual,
                constraints=environment["constraints"],
            )
            solutions.append([_fields(record) for record in records])
        except InvalidMatchSpecError as error:
            solutions.append(str(error).strip())
        except SolverError as error:
            if "Cannot solve" not in str(error):
                raise
            solutions.append(str(error).strip())
    return solutions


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


def main() -> int:
    try:
        print(json.dumps(asyncio.run(solve(json.load(sys.stdin)))), flush=True)
    except Exception as error:
        print(error, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main())  # rattler's threads can crash an interpreter that is shutting down
