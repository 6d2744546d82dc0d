"""Installs conda packages from files, as a process of its own: rattler's threads can crash one that shuts down.

Its arguments are the folder to install in, the prefix that the files will have in the image, a cache, and the files.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(folder: str, prefix: str, cache: str, files: list[str]) -> None:
    records = [await rattler.RepoDataRecord.from_package_archive(file) for file in files]
    folders = [record.subdir for record in records if record.subdir != "noarch"]
    await rattler.install(
        records,
        folder,
        cache_dir=Path(cache),
        platform=rattler.Subdir(folders[0] if folders else "linux-64"),
        execute_link_scripts=False,
        show_progress=False,
        alternative_target_prefix=prefix,
    )


def main() -> int:
    folder, prefix, cache, *files = sys.argv[1:]
    try:
        asyncio.run(install(folder, prefix, cache, files))
    except Exception as error:
        print(error, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main())
