"""A CycloneDX bill of materials: the base, apt's packages, Python's, and the wheels."""

from collections.abc import Mapping

from cyclonedx.model import HashAlgorithm, HashType
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL

from envbuild.lock.model import Lock, Package
from envbuild.oci.reference import Reference
from envbuild.validation.report import Report


def _component(
    url: PackageURL, kind: ComponentType = ComponentType.LIBRARY, sha256: str = "", name: str = ""
) -> Component:
    hashes = [HashType(alg=HashAlgorithm.SHA_256, content=sha256)] if sha256 else []
    return Component(
        name=name or url.name, version=url.version, type=kind, purl=url, bom_ref=url.to_string(), hashes=hashes
    )


def _locked(kind: str, package: Package, qualifiers: Mapping[str, str]) -> Component:
    return _component(PackageURL(kind, None, package.name, package.version, dict(qualifiers)), sha256=package.sha256)


def make_sbom(name: str, digest: str, lock: Lock, report: Report) -> bytes:
    """apt's packages, and any that a `run` step added, are those that the probe found in the image."""
    base = Reference.parse(lock.base.name)
    base_url = PackageURL(
        "oci",
        None,
        base.path.rpartition("/")[2],
        lock.base.digest,
        {"repository_url": base.repository, "tag": base.tag},
    )
    python = {package.name: _locked("pypi", package, {}) for package in lock.packages}
    for package, version in report.facts.get("packages", {}).items():
        python.setdefault(package, _component(PackageURL("pypi", None, package, version)))
    system = report.facts.get("system", "debian")
    parts = [
        _component(base_url, ComponentType.CONTAINER, name=lock.base.name),
        *(
            _component(PackageURL("deb", system, package, version))
            for package, version in report.facts.get("apt", {}).items()
        ),
        *(
            _locked("conda", package, {"channel": "conda-forge", "subdir": package.location})
            for package in lock.interpreter
        ),
        *python.values(),
    ]
    bom = Bom(components=parts)
    bom.metadata.component = image = _component(
        PackageURL("oci", None, name.rpartition("/")[2], digest), ComponentType.CONTAINER
    )
    bom.register_dependency(image, parts)
    return JsonV1Dot6(bom).output_as_string(indent=1).encode()
