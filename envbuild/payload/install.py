"""Installs wheels into /opt/env during a build, so that the same wheels always give the same bytes."""

from __future__ import annotations

import argparse
import csv
import glob
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor

HERE = os.path.dirname(os.path.abspath(__file__))
SITE = sysconfig.get_paths()["purelib"]
# How many processes share the compiling. It must not depend on the host, because a file's bytecode can depend on the
# files that its process compiled before: once one has a one-letter name, marshal flags that letter as interned.
SHARDS = 8
UV = os.path.join(HERE, "uv")
UV_ISOLATION = ["--offline", "--no-cache", "--no-config"]


def compile_bytecode(files: list[str]) -> list[str]:
    """Compile the Python modules among these files, and return the paths of their bytecode."""
    sources = sorted(path for path in files if path.endswith(".py") and "/bin/" not in path and os.path.isfile(path))
    shards = [sources[index::SHARDS] for index in range(min(SHARDS, len(sources)))]
    env = dict(os.environ, PYTHONHASHSEED="0", PYTHONUTF8="1")

    def compile_shard(shard: list[str]) -> None:
        command = [sys.executable, "-B", "-S", "-W", "ignore", os.path.join(HERE, "compile_shard.py")]
        subprocess.run(command, input="\0".join(shard).encode(), env=env, check=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(compile_shard, shards))
    # The files get their names only now. A shard imports the standard library while another may be compiling it,
    # and Python fails on bytecode that is half written.
    expected = {importlib.util.cache_from_source(source) for source in sources}
    compiled = sorted(path for path in expected if os.path.exists(path + ".new"))
    for path in compiled:
        os.replace(path + ".new", path)
    return compiled


def finish_python() -> None:
    """Install the start-up hooks, and replace the standard library's bytecode with one that is reproducible."""
    with open(os.path.join(SITE, "envbuild.pth"), "w") as hooks:
        for module in ("envbuild_user", "envbuild_seed"):
            shutil.copyfile(os.path.join(HERE, module + ".py"), os.path.join(SITE, module + ".py"))
            hooks.write(f"import {module}\n")
    library = sysconfig.get_paths()["stdlib"]
    for cache in glob.glob(library + "/**/__pycache__", recursive=True):
        shutil.rmtree(cache)
    compile_bytecode(glob.glob(library + "/**/*.py", recursive=True))


def link_nvrtc() -> list[str]:
    """Link libnvrtc.so beside cuDNN 8, and return the new links.

    cuDNN 8 opens that unversioned name at its first convolution, and wheels ship only a versioned one.
    NVRTC looks for its builtins beside the name that it was opened by, so they are linked too.
    """
    nvrtc = glob.glob(SITE + "/torch/lib/libnvrtc-????????.so.*") or glob.glob(SITE + "/nvidia/*/lib/libnvrtc.so.*")
    nvrtc = sorted(path for path in nvrtc if "builtins" not in os.path.basename(path))
    if not nvrtc:
        return []
    builtins = glob.glob(os.path.dirname(nvrtc[0]) + "/libnvrtc-builtins*.so*")
    targets = {"libnvrtc.so": nvrtc[0], **{os.path.basename(path): path for path in builtins}}
    cudnn = glob.glob(SITE + "/torch/lib/libcudnn_cnn_infer*.so.8")
    cudnn += glob.glob(SITE + "/nvidia/*/lib/libcudnn_cnn_infer.so.8")
    links = []
    for folder in map(os.path.dirname, cudnn):
        for name, target in targets.items():
            link = os.path.join(folder, name)
            if not os.path.lexists(link):
                os.symlink(os.path.relpath(target, folder), link)
                links.append(link)
    return links


def install_wheels(wheels: list[str], python: str = sys.executable) -> None:
    """Install exactly these wheels with uv, and leave no trace of this build."""
    # Without installer metadata, nothing records a time or the file:// path that a wheel came from.
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    env.update(UV_NO_INSTALLER_METADATA="1", UV_SKIP_WHEEL_FILENAME_CHECK="1", HOME="/tmp")
    options = [*UV_ISOLATION, "--no-index", "--no-deps", "--quiet", "--link-mode=hardlink"]
    subprocess.run([UV, "pip", "install", *options, "--python", python, *wheels], env=env, check=True)
    for leftover in [*glob.glob("/tmp/uv-*.lock"), *glob.glob(sys.prefix + "/.lock")]:
        os.remove(leftover)


def install(folder: str, staging: str | None) -> None:
    """Install and compile the wheels in a folder. With `staging`, also link every new file below that folder."""
    before = set(glob.glob(SITE + "/*.dist-info"))
    wheels = sorted(glob.glob(folder + "/*.whl"))
    install_wheels(wheels)
    files: list[str] = []
    for dist_info in set(glob.glob(SITE + "/*.dist-info")) - before:
        files += recorded_files(dist_info)
    files += compile_bytecode(files) + link_nvrtc()
    if staging:
        link_below(staging, files)
    print("installed", *(os.path.basename(wheel).rsplit("-", 3)[0] for wheel in wheels))


def recorded_files(dist_info: str) -> list[str]:
    """The absolute paths of the files that a distribution installed."""
    with open(os.path.join(dist_info, "RECORD"), encoding="utf-8", newline="") as record:
        return [os.path.normpath(os.path.join(SITE, row[0])) for row in csv.reader(record) if row]


def link_below(staging: str, files: list[str]) -> None:
    """Give each file a second name: its whole path, below the staging folder."""
    for path in files:
        staged = staging + path
        if os.path.lexists(path) and not os.path.lexists(staged):
            os.makedirs(os.path.dirname(staged), exist_ok=True)
            os.link(path, staged, follow_symlinks=False)


def build(folder: str, subdirectory: str, *, extension: bool) -> None:
    """Build the one archive in the folder into /built, with the wheels beside it as tools."""
    work = "/tmp/envbuild-build"
    (archive,) = [path for path in glob.glob(folder + "/*") if not path.endswith(".whl")]
    shutil.unpack_archive(archive, work + "/source")
    entries = glob.glob(work + "/source/*")
    root = entries[0] if len(entries) == 1 and os.path.isdir(entries[0]) else work + "/source"
    sharing = ["--system-site-packages"] if extension else []  # an extension is compiled against the image's torch
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", *sharing, work + "/venv"], check=True)
    python = work + "/venv/bin/python"
    install_wheels(sorted(glob.glob(folder + "/*.whl")), python)
    env = dict(
        os.environ, PATH=f"{work}/venv/bin:{os.environ['PATH']}", SOURCE_DATE_EPOCH="315619200", PYTHONHASHSEED="0"
    )
    env.setdefault("PIP_NO_INDEX", "1")
    options = [*UV_ISOLATION, "--wheel", "--no-build-isolation", "--no-sources", "--out-dir", "/built"]
    subprocess.run([UV, "build", *options, "--python", python, os.path.join(root, subdirectory)], env=env, check=True)
    shutil.rmtree(work)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("action", choices=["finish-python", "wheels", "build"])
    parser.add_argument("folders", nargs="*")
    parser.add_argument("--staging", help="also link every new file below this folder")
    parser.add_argument("--subdirectory", default="")
    parser.add_argument("--extension", action="store_true")
    options = parser.parse_args()
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    os.umask(0o022)
    try:
        if options.action == "finish-python":
            finish_python()
        for folder in options.folders:
            if options.action == "wheels":
                install(folder, options.staging)
            else:
                build(folder, options.subdirectory, extension=options.extension)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)  # the tool has said why


if __name__ == "__main__":
    main()
