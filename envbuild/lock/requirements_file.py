"""`export requirements`: a lock as a file for `pip install --require-hashes -r`."""

from envbuild.common.urls import at_commit
from envbuild.common.versions import major_minor
from envbuild.lock.model import Lock, Package
from envbuild.settings.parts import TORCH_INDEX


def _source_option(package: Package) -> str:
    if package.source == "torch":  # one project's page, so that nothing else can come from that index
        return f"--find-links {TORCH_INDEX}/{package.location}/{package.name}/"
    option = {"index": "--extra-index-url", "find-links": "--find-links"}.get(package.source)
    return f"{option} {package.location}" if option else ""


def requirements_file(lock: Lock) -> str:
    lines = [f"# For Python {major_minor(lock.python)} on Linux x86-64, with glibc {lock.base.glibc} or newer."]
    lines += sorted(set(filter(None, map(_source_option, lock.packages))))
    extensions = {build.package.name for build in lock.builds if build.extension}
    unhashable = []
    for package in lock.packages:
        requirement = {"url": f"{package.name} @ {package.location}", "path": package.location}.get(
            package.source, f"{package.name}=={package.version}"
        )
        if package.source == "git":
            requirement = f"{package.name} @ {at_commit(package.location, package.commit)}"
        if package.source == "git" or not package.sha256 or package.name in extensions:
            unhashable.append(f"#   {requirement}")
        else:
            lines.append(f"{requirement} --hash=sha256:{package.sha256}")
    if unhashable:
        lines += ["# pip cannot check these by hash, or needs torch to build them. Install them afterwards, with"]
        lines += ["# --no-deps, and with --no-build-isolation for extensions:", *unhashable]
    return "\n".join(lines) + "\n"
