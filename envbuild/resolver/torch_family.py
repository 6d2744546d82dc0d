"""torch, torchvision and torchaudio: picked file by file, since no resolver knows one CUDA build from another."""

from dataclasses import replace

from packaging.version import Version

from envbuild.common.errors import InputError
from envbuild.lock.model import Package, SourceKind
from envbuild.plan.model import Plan
from envbuild.profile.model import admits
from envbuild.resolver.dependencies import parse_dependencies
from envbuild.resolver.metadata import Metadata, parse_metadata, wheel_metadata
from envbuild.resolver.selection import WheelPlatform, by_version, pin
from envbuild.sources.indexes import PYPI, Link, Source, Sources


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
        if not link or version.local != suffix or version.is_prerelease or not admits(wanted, str(version)):
            continue
        package = pin(name, str(version), link, sources)
        package = replace(package, requires=_metadata(package, link, sources).requires)
        if not must_match_torch or _accepts(package, torch):
            return package

    message = (
        f"{sources.address(source)} has no {name}{wanted} for CUDA {build.cuda}, Python {plan.python} "
        f"and glibc {platform.glibc}"
    )
    if must_match_torch:
        message += f" that goes with torch {torch}"
    raise InputError(
        message,
        "choose a build from `envbuild list`. If it is listed there, check the mirror and its login",
        plan.profile.place("torch"),
    )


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
