"""`doctor`: what this host can do, with a remedy for what it cannot."""

import glob
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from envbuild.builders.dockerfile.backend import buildx_command
from envbuild.catalog import load_catalog
from envbuild.common.errors import EnvbuildError
from envbuild.common.files import human_size
from envbuild.common.masking import mask
from envbuild.common.versions import numbers
from envbuild.engine.client import Engine, connect
from envbuild.engine.gpus import PODMAN_STEPS, TOOLKIT_STEPS
from envbuild.oci.reference import Reference
from envbuild.oci.registry import Repository
from envbuild.operations.host import host_gpus
from envbuild.settings import Settings
from envbuild.sources.indexes import Source, conda_url, index_url, page_links, through_torch_mirror
from envbuild.store.downloads import local_path
from envbuild.store.net import Http, refused

_ENOUGH_DISK = 20_000_000_000


@dataclass(frozen=True)
class Diagnosis:
    name: str
    status: str
    detail: str
    fix: str = ""


def examine_host(settings: Settings, offline: bool = False) -> list[Diagnosis]:
    try:
        engine = connect(replace(settings, network_timeout=min(settings.network_timeout, 60)))
        found, root = list(_engine(engine)), engine.data_root
    except EnvbuildError as error:
        found, root = [Diagnosis("engine", "fail", error.message, error.fix)], None
    found += [
        *_gpus(settings),
        _disk("cache-disk", settings.cache_dir),
        *([_disk("engine-disk", root)] if root else []),
    ]
    return found if offline else found + _mirrors(replace(settings, network_timeout=min(settings.network_timeout, 10)))


def _engine(engine: Engine) -> Iterator[Diagnosis]:
    traits = ["rootless"] * engine.is_rootless + ["containerd image store"] * engine.uses_containerd_store
    kind = f"{'Podman' if engine.is_podman else 'Docker'} {engine.info.get('ServerVersion')} at {engine.host}"
    yield Diagnosis("engine", "pass", ", ".join([kind, *traits]))
    if engine.info.get("Architecture") not in ("x86_64", "amd64"):
        yield Diagnosis(
            "platform",
            "warn",
            "images are linux/amd64, so they build under emulation here",
            "validate on an x86-64 host",
        )
    if engine.is_podman:
        yield Diagnosis("buildx", "skip", "Podman builds by itself")
    elif command := buildx_command():
        yield Diagnosis("buildx", "pass", f"`{' '.join(command)}` is there, so builds use BuildKit")
    else:
        yield Diagnosis("buildx", "warn", "missing, so builds use the slower classic builder", "install docker-buildx")
    specs = [path for folder in ("/etc/cdi", "/var/run/cdi") for path in glob.glob(f"{folder}/*nvidia*")]
    hook = shutil.which("nvidia-container-runtime-hook") or (
        "the nvidia runtime" if "nvidia" in engine.info.get("Runtimes", {}) else ""
    )
    if engine.is_podman and (not specs or numbers(engine.info.get("ServerVersion", "")) < (5, 4)):
        yield Diagnosis("toolkit", "warn", "containers will get no GPU", PODMAN_STEPS)
    elif not (hook or specs):
        yield Diagnosis("toolkit", "warn", "no NVIDIA container toolkit or CDI specification", TOOLKIT_STEPS)
    elif engine.is_rootless and not specs:
        fix = "run `sudo nvidia-ctk config --set nvidia-container-cli.no-cgroups --in-place`, unless that is done"
        yield Diagnosis("toolkit", "warn", "a rootless engine needs the toolkit's no-cgroups setting", fix)
    else:
        yield Diagnosis("toolkit", "pass", ", ".join(filter(None, [hook, *specs])))


def _gpus(settings: Settings) -> Iterator[Diagnosis]:
    try:
        gpus = host_gpus()
    except EnvbuildError as error:
        yield Diagnosis("driver", "fail", error.message, error.fix)
        return
    if not gpus:
        yield Diagnosis(
            "driver", "warn", "nvidia-smi shows no GPU here", "build with --no-gpu, and validate on a GPU host"
        )
        return
    driver, drivers = gpus[0].driver, load_catalog(settings.catalog_dir).drivers
    full = [cuda for cuda, needs in drivers.items() if needs.full and numbers(driver) >= numbers(needs.full)]
    partly = [
        cuda
        for cuda, needs in drivers.items()
        if cuda not in full and needs.minimum and numbers(driver) >= numbers(needs.minimum)
    ]
    detail = f"{driver} runs CUDA up to {max(full, key=numbers, default='none')}"
    if partly:
        detail += f"; wheels up to {max(partly, key=numbers)} run too, but their base's NVIDIA_REQUIRE_CUDA may refuse"
    yield Diagnosis("driver", "pass", detail)
    for index, gpu in enumerate(gpus):
        yield Diagnosis(f"gpu{index}", "pass", gpu.name + (f", capability {gpu.capability}" if gpu.capability else ""))


def _disk(name: str, folder: Path) -> Diagnosis:
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    if free < _ENOUGH_DISK:
        return Diagnosis(
            name,
            "warn",
            f"{human_size(free)} free in {folder}; a torch 2 image takes up to 20 GB to build",
            "free some",
        )
    return Diagnosis(name, "pass", f"{human_size(free)} free in {folder}")


def _mirrors(settings: Settings) -> list[Diagnosis]:
    def page(root: str, path: str) -> str:
        local = local_path(root)
        if local and not local.exists():
            raise EnvbuildError(f"{local} does not exist", "correct the path")
        if not local:
            with Http(settings).request("GET", f"{root}/{path}") as response:
                if not response.ok:
                    raise refused(f"{root}/{path}", response.status_code)
        return mask(root)

    def torch_wheels() -> str:
        """The pages and the wheels are on different hosts, and a firewall may let only one through."""
        root = settings.torch_index_url
        answer = page(root, "cu118/torch/")
        if local_path(root):
            return answer
        http = Http(settings)
        links = page_links(Source("torch", "cu118"), http.read(f"{root}/cu118/torch/"))
        for link in through_torch_mirror(links, http)[-1:]:
            url = http.mirrored(link.url) or link.url
            with http.request("HEAD", url) as response:
                if not response.ok:
                    raise refused(url, response.status_code)
        return answer

    def registry() -> str:
        reference = Reference("nvidia/cuda").through(settings.registry_mirror)
        Repository(reference, settings).manifest("latest")
        return str(reference)

    probes: dict[str, tuple[str, Callable[[], str]]] = {
        "pypi": ("INDEX_URL", lambda: page(index_url(settings), "pip/")),
        "torch-index": ("TORCH_INDEX_URL", torch_wheels),
        "conda-forge": ("CONDA_URL", lambda: page(conda_url(settings), "noarch/repodata.json")),
        "base-registry": ("REGISTRY_MIRROR", registry),
    }

    def ask(name: str) -> Diagnosis:
        variable, probe = probes[name]
        try:
            return Diagnosis(name, "pass", f"{probe()} answers")
        except EnvbuildError as error:
            return Diagnosis(
                name, "warn", error.message, f"check the network and the login, or set ENVBUILD_{variable}"
            )

    with ThreadPoolExecutor() as pool:
        return list(pool.map(ask, probes))
