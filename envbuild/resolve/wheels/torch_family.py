"""torch, torchvision and torchaudio: picked file by file, since no resolver knows one CUDA build from another."""

import re
import zipfile
from dataclasses import replace

from packaging.version import Version

from envbuild.common.errors import HostError, InputError
from envbuild.common.platform import LINUX_ARM64
from envbuild.common.versions import major_minor, numbers
from envbuild.lock.model import Package, SourceKind
from envbuild.plan.model import Plan
from envbuild.project.requirements.model import admits
from envbuild.resolve.wheels.dependencies import parse_dependencies
from envbuild.resolve.wheels.metadata import Metadata, served_metadata, wheel_metadata
from envbuild.resolve.wheels.selection import WheelPlatform, by_version, pin
from envbuild.sources.indexes import PYPI, Sources
from envbuild.sources.links import Link, Source

_FIRST_WITH_SUFFIX_ON_ARM = {"torch": "2.6", "torchvision": "0.25", "torchaudio": "2.10"}


def pick(name: str, specifier: str, torch: str, plan: Plan, platform: WheelPlatform, sources: Sources) -> Package:
    """The wheel of torch or of a companion for the plan's CUDA build.

    `specifier` is what the profile asks of it. For a companion, `torch` is the version of torch already picked.
    """
    build = plan.build
    listed = build.version_of(name)
    # The catalog names the release, unless it lacks the build or the profile wants another.
    is_exact = listed.count(".") == 2 and admits(specifier, f"{listed}+{build.variant}")
    if is_exact:
        wanted = f"=={listed}"
    elif name == "torch":
        wanted = ",".join(filter(None, [f"=={listed}.*", "" if build.known else specifier]))
    else:
        wanted = specifier
    must_match_torch = not is_exact and name != "torch"

    places = _places(name, torch, plan, is_exact=is_exact)
    unreachable = None
    for source in places:
        try:
            wheels = _wheels(name, wanted, source, plan, platform, sources)
        except HostError as error:  # the next place may have the build
            unreachable = unreachable or error
            continue
        for version, link in wheels.items():
            if link.yanked and not is_exact and not specifier.startswith("=="):
                continue
            package = pin(name, str(version), link, sources)
            package = replace(package, requires=_metadata(package, link, sources).requires)
            if name == "torch" and source == PYPI and not build.known and _cuda_of(package, platform) != build.cuda:
                break
            if name == "torch" and plan.platform == LINUX_ARM64 and not version.local:
                _require_cuda(package, link, plan, platform, sources)
            if not must_match_torch or _accepts(package, torch):
                return package
    if unreachable:
        raise unreachable

    message = (
        f"{sources.address(places[0])} has no {name}{wanted} for CUDA {build.cuda}, Python {plan.python} "
        f"and glibc {platform.glibc}"
    )
    if plan.platform == LINUX_ARM64:
        message += f" on {plan.platform}"
    if must_match_torch:
        message += f" that goes with torch {torch}"
    fix = "choose a build from `envbuild list`. If it is listed there, check the mirror and its login"
    if not must_match_torch and (pythons := _other_pythons(name, wanted, places[0], plan, sources)):
        fix = f"it has that build for Python {', '.join(pythons)}; set `python` to one of those, or {fix}"
    raise InputError(message, fix, plan.profile.place("torch"))


def _places(name: str, torch: str, plan: Plan, *, is_exact: bool) -> list[Source]:
    """Where to look, in order. What the catalog does not list may be in either place."""
    build = plan.build
    torch_index = Source(SourceKind.TORCH, build.variant)
    if not build.known and name == "torch":
        return [torch_index, PYPI] if build.on_pypi else [torch_index]
    if not build.known:  # a companion comes from where its torch did
        version = Version(torch)
        return [torch_index if version.local or _is_bare_on_arm("torch", version, plan) else PYPI]
    if is_exact and (build.on_pypi or _has_no_cuda_build(name, build.version_of(name))):
        is_unlisted_python = build.pythons and plan.python not in build.pythons
        return [PYPI, torch_index] if is_unlisted_python else [PYPI]
    return [torch_index]


def _releases(name: str, wanted: str, source: Source, plan: Plan, sources: Sources) -> dict[Version, list[Link]]:
    """The files of each wanted release that may be of the plan's CUDA, newest first."""
    suffix = None if source == PYPI else plan.build.variant
    return {
        version: links
        for version, links in by_version(sources.links(source, name), name).items()
        if (version.local == suffix or _is_bare_on_arm(name, version, plan))
        and not version.is_prerelease
        and admits(wanted, str(version))
    }


def _wheels(
    name: str, wanted: str, source: Source, plan: Plan, platform: WheelPlatform, sources: Sources
) -> dict[Version, Link]:
    releases = _releases(name, wanted, source, plan, sources)
    return {version: link for version, links in releases.items() if (link := platform.best_wheel(links))}


def _other_pythons(name: str, wanted: str, source: Source, plan: Plan, sources: Sources) -> list[str]:
    """The Pythons that have this build, if the plan's own is not among them."""
    minors = set()
    for links in _releases(name, wanted, source, plan, sources).values():
        for link in links:
            if found := re.search(rf"-cp3(\d+)-.*linux.*{plan.platform.machine}\.whl$", link.filename):
                minors.add(int(found[1]))
    pythons = [f"3.{minor}" for minor in sorted(minors)]
    return [] if plan.python in pythons else pythons


def _cuda_of(torch: Package, platform: WheelPlatform) -> str:
    """The CUDA of PyPI's torch, which its name does not tell. It pins NVIDIA's runtime, or the whole toolkit."""
    for dependency in parse_dependencies(torch.requires):
        is_runtime = re.fullmatch(r"nvidia-cuda-runtime(-cu\d+)?|cuda-toolkit", dependency.name)
        if is_runtime and dependency.specifier.startswith("==") and platform.satisfies(dependency.marker):
            return major_minor(dependency.specifier.removeprefix("=="))
    return ""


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
    if not store.path(package.sha256).exists() and (served := served_metadata(link, sources.http)):
        return served
    return wheel_metadata(store.path(store.download(link.url, package.sha256)), package.filename)


def _accepts(companion: Package, torch: str) -> bool:
    on_torch = [dependency for dependency in parse_dependencies(companion.requires) if dependency.name == "torch"]
    if not on_torch and companion.name == "torchaudio":  # from 2.11 it names none, and serves no older torch than that
        return numbers(companion.version)[:2] <= numbers(torch)[:2]
    return all(admits(dependency.specifier, torch) for dependency in on_torch)
