"""A CycloneDX bill of materials: the base, apt's packages, Python's, and the wheels."""

from cyclonedx.model import HashAlgorithm, HashType
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL

from envbuild.lock.model import Lock, LockedBase
from envbuild.oci.reference import Reference
from envbuild.validation.report import Facts


def make_sbom(image: Reference, lock: Lock, facts: Facts) -> bytes:
    """The SBOM as JSON. apt's packages, and any that a `run` step added, are those that the probe found."""
    parts = [_base(lock.base)]
    if lock.parent:
        parts.append(_base(lock.start))
    for name, version in facts.apt.items():
        parts.append(_library(PackageURL("deb", facts.system or "debian", name, version)))
    for package in dict.fromkeys((*lock.interpreter, *lock.compiler, *lock.all_conda)):
        qualifiers = {"channel": "conda-forge", "subdir": package.location}
        parts.append(_library(PackageURL("conda", None, package.name, package.version, qualifiers), package.sha256))
    for package in lock.packages:
        parts.append(_library(PackageURL("pypi", None, package.name, package.version), package.sha256))
    locked = {package.name for package in lock.packages}
    for name, version in facts.packages.items():
        if name not in locked:
            parts.append(_library(PackageURL("pypi", None, name, version)))

    url = PackageURL("oci", None, _last_part(image), image.digest)
    bom = Bom(components=parts)
    bom.metadata.component = _container(url, url.name)
    bom.register_dependency(bom.metadata.component, parts)
    return JsonV1Dot6(bom).output_as_string(indent=1).encode()


def _last_part(reference: Reference) -> str:
    return reference.path.rpartition("/")[2]


def _base(base: LockedBase) -> Component:
    reference = Reference.parse(base.name)
    qualifiers = {"repository_url": reference.repository, "tag": reference.tag}
    return _container(PackageURL("oci", None, _last_part(reference), base.digest, qualifiers), base.name)


def _container(url: PackageURL, name: str) -> Component:
    return Component(name=name, version=url.version, type=ComponentType.CONTAINER, purl=url, bom_ref=url.to_string())


def _library(url: PackageURL, sha256: str = "") -> Component:
    hashes = [HashType(alg=HashAlgorithm.SHA_256, content=sha256)] if sha256 else []
    return Component(name=url.name, version=url.version, purl=url, bom_ref=url.to_string(), hashes=hashes)
