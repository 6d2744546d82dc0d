"""torch, torchvision and torchaudio: picked file by file, since no resolver knows one CUDA build from another."""

from dataclasses import replace

from packaging.requirements import Requirement
from packaging.version import Version

from envbuild.common.errors import InputError
from envbuild.lock.model import Package
from envbuild.plan.contents import admits
from envbuild.plan.model import Plan
from envbuild.resolver.metadata import Metadata, parse_metadata, wheel_metadata
from envbuild.resolver.selection import WheelPlatform, by_version, pin
from envbuild.sources.indexes import PYPI, Link, Source, Sources


def pick(name: str, specifier: str, torch: str, plan: Plan, platform: WheelPlatform, sources: Sources) -> Package:
    """`torch` is the version already picked, when this is a companion."""
    build = plan.build
    listed = build.version_of(name)
    exact = listed.count(".") == 2 and admits(specifier, f"{listed}+{build.variant}")
    wanted = f"=={listed}" if exact else f"=={listed}.*" if name == "torch" else specifier
    cpu_only = name == "torchaudio" and exact and Version(listed) < Version("0.10")
    source, suffix = (
        (PYPI, None) if cpu_only or (exact and build.on_pypi) else (Source("torch", build.variant), build.variant)
    )
    for version, links in by_version(sources.links(source, name), name).items():
        link = platform.best_wheel(links)
        if not link or version.local != suffix or version.is_prerelease or not admits(wanted, str(version)):
            continue
        package = pin(name, str(version), link, sources)
        package = replace(package, requires=_metadata(package, link, sources).requires)
        if exact or name == "torch" or _accepts(package, torch):
            return package
    raise InputError(
        f"{sources.address(source)} has no {name}{wanted} for CUDA {build.cuda}, Python {plan.python} "
        f"and glibc {platform.glibc}" + ("" if exact or name == "torch" else f" that goes with torch {torch}"),
        "choose a build from `envbuild list`. If it is listed there, check the mirror and its login",
        plan.profile.place("torch"),
    )


def _metadata(package: Package, link: Link, sources: Sources) -> Metadata:
    store = sources.store
    if link.has_metadata and link.url.startswith("http") and not store.path(package.sha256).exists():
        response = sources.http.read(link.url + ".metadata")
        if response.ok:
            return parse_metadata(response.content.decode(errors="replace"), package.filename)
    return wheel_metadata(store.path(store.download(link.url, package.sha256)), package.filename)


def _accepts(companion: Package, torch: str) -> bool:
    needs = (Requirement(line) for line in companion.requires)
    return all(admits(str(need.specifier), torch) for need in needs if need.name == "torch")
