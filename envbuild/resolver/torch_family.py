"""torch, torchvision and torchaudio: picked file by file, since no resolver knows one CUDA build from another."""

import zipfile
from dataclasses import replace

from packaging.version import Version

from envbuild.common.errors import InputError
from envbuild.common.platform import LINUX_ARM64
from envbuild.lock.model import Package, SourceKind
from envbuild.plan.model import Plan
from envbuild.profile.model import admits
from envbuild.resolver.dependencies import parse_dependencies
from envbuild.resolver.metadata import Metadata, parse_metadata, wheel_metadata
from envbuild.resolver.selection import WheelPlatform, by_version, pin
from envbuild.sources.indexes import PYPI, Link, Source, Sources

_FIRST_WITH_SUFFIX_ON_ARM = {"torch": "2.6", "torchvision": "0.25", "torchaudio": "2.10"}


def pick(name: str, specifier: str, torch: str, plan: Plan, platform: WheelPlatform, sources: Sources) -> Package:
    """The wheel of torch or of a companion for the plan's CUDA build.

    `specifier` is what the profile asks of it. For a companion, `torch` is the version of torch already picked.
    """
    build = plan.build
    listed = build.version_of(name)
    # The catalog names the release, unless the build is newer than the catalog or the profile wants another.
    is_exact = listed.count(".") == 2 and admits(specifier, f"{listed}+{build.variant}")
    if is_exact:
        wanted = f"=={listed}"
    elif name == "torch":
        wanted = f"=={listed}.*"
    else:
        wanted = specifier
    must_match_torch = not is_exact and name != "torch"

    if is_exact and (build.on_pypi or _has_no_cuda_build(name, listed)):
        source = PYPI
        suffix = None
    else:
        source = Source(SourceKind.TORCH, build.variant)
        suffix = build.variant

    for version, links in by_version(sources.links(source, name), name).items():
        link = platform.best_wheel(links)
        is_this_build = version.local == suffix or _is_bare_on_arm(name, version, plan)
        if not link or not is_this_build or version.is_prerelease or not admits(wanted, str(version)):
            continue
        package = pin(name, str(version), link, sources)
        package = replace(package, requires=_metadata(package, link, sources).requires)
        if name == "torch" and plan.platform == LINUX_ARM64 and not version.local:
            _require_cuda(package, link, plan, platform, sources)
        if not must_match_torch or _accepts(package, torch):
            return package

    message = (
        f"{sources.address(source)} has no {name}{wanted} for CUDA {build.cuda}, Python {plan.python} "
        f"and glibc {platform.glibc}"
    )
    if plan.platform == LINUX_ARM64:
        message += f" on {plan.platform}"
    if must_match_torch:
        message += f" that goes with torch {torch}"
    raise InputError(
        message,
        "choose a build from `envbuild list`. If it is listed there, check the mirror and its login",
        plan.profile.place("torch"),
    )


def _is_bare_on_arm(name: str, version: Version, plan: Plan) -> bool:
    """Whether this is one of the aarch64 CUDA builds that the torch index has with no +cu in their names."""
    return plan.platform == LINUX_ARM64 and not version.local and version < Version(_FIRST_WITH_SUFFIX_ON_ARM[name])


def _require_cuda(torch: Package, link: Link, plan: Plan, platform: WheelPlatform, sources: Sources) -> None:
    """PyPI's aarch64 torch has no CUDA up to 2.10, and a mirror may serve it in place of a CUDA build of that name."""
    for dependency in parse_dependencies(torch.requires):
        if dependency.name.startswith(("nvidia-", "cuda-")) and platform.satisfies(dependency.marker):
            return
    with zipfile.ZipFile(sources.store.path(sources.store.download(link.url, torch.sha256))) as wheel:
        holds_cuda = "torch/lib/libtorch_cuda.so" in wheel.namelist()
    if not holds_cuda:
        raise InputError(
            f"{torch.filename} is a CPU-only build, though it has the name of the one for CUDA {plan.build.cuda}",
            "check that `torch_index_url` mirrors the torch index and not PyPI; or use torch 2.11 or later",
            plan.profile.place("torch"),
        )


def triton_for(torch: Package, platform: WheelPlatform, sources: Sources) -> Package | None:
    """The Triton that this torch pins, if only the torch index has it. PyPI has aarch64 wheels from 3.5."""
    if torch.source != SourceKind.TORCH or platform.machine != LINUX_ARM64.machine:
        return None
    for needed in parse_dependencies(torch.requires):
        if needed.name != "triton" or not platform.satisfies(needed.marker):
            continue
        for source in (PYPI, Source(SourceKind.TORCH, torch.location)):
            for version, links in by_version(sources.links(source, "triton"), "triton").items():
                link = platform.best_wheel(links)
                if link and admits(needed.specifier, str(version)):
                    if source == PYPI:
                        return None
                    package = pin("triton", str(version), link, sources)
                    return replace(package, requires=_metadata(package, link, sources).requires)
    return None


def _has_no_cuda_build(name: str, version: str) -> bool:
    return name == "torchaudio" and Version(version) < Version("0.10")


def _metadata(package: Package, link: Link, sources: Sources) -> Metadata:
    """The wheel's metadata, without downloading its gigabytes if the index offers that."""
    store = sources.store
    if link.has_metadata and link.url.startswith("http") and not store.path(package.sha256).exists():
        response = sources.http.read(link.url + ".metadata")
        if response.ok:
            return parse_metadata(response.content.decode(errors="replace"), package.filename)
    return wheel_metadata(store.path(store.download(link.url, package.sha256)), package.filename)


def _accepts(companion: Package, torch: str) -> bool:
    dependencies = parse_dependencies(companion.requires)
    return all(admits(dependency.specifier, torch) for dependency in dependencies if dependency.name == "torch")
