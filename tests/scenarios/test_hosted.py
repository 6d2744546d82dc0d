"""Publishing through registries with the habits of hosted ones, signatures by real cosign, and real scanners."""

import json
import os
from urllib.parse import unquote

import pytest
from packaging.utils import canonicalize_name

from envbuild import HostError
from envbuild.common import documents
from envbuild.common.progress import SILENT
from envbuild.engine.client import connect
from envbuild.engine.transfers import pull, registry_digest
from envbuild.oci.reference import Reference
from scripts.private_engine import conda_tools
from tests.rig.hosted import READER, SERVICES, hosted_registry
from tests.rig.nvidia import gpu_report
from tests.rig.registries import auths
from tests.rig.site import SMALL, SMALL_2


def report_file(site, image_id, **fields):
    return site.write(f"{os.urandom(4).hex()}.json", documents.dump(gpu_report(image_id, **fields)))


def candidate(site, repository, *flags, text=SMALL):
    flags = ["--builder=direct", "--no-validate", "--push", "--candidate", f"--to={repository}", *flags]
    return site.build(text, *flags).report["published"]


@pytest.mark.parametrize(
    "service", [name if name in ("GitLab", "ECR") else pytest.param(name, marks=pytest.mark.large) for name in SERVICES]
)
def test_push_attach_promote_and_inspect(site, hub, service):
    name = service.lower().replace(" ", "")
    with hosted_registry(hub, service) as (registry, pulls):
        site.env["DOCKER_AUTH_CONFIG"] = auths(registry)
        pushed = candidate(site, f"{registry}/{name}/staging")
        passed = report_file(site, pushed["digest"])
        del pulls[:]
        site("promote", pushed["reference"], "--report", passed, f"--to={registry}/{name}/release")
        assert "stable" not in pulls  # where a tag points is asked with HEAD
        found = site("inspect", f"{registry}/{name}/release:stable", "--json", "-o", "again").report
        assert (found["digest"], found["verdict"]) == (pushed["digest"], "passed")
        assert (site.folder / "again/p.lock").read_text() == (site.folder / "p.lock").read_text()
        # The last of many attachments is still seen, also where no index can be rewritten and no tag listed.
        failed = report_file(site, pushed["digest"], verdict="failed")
        assert "it failed on" in site("promote", pushed["reference"], "--report", failed, status=1).err


def test_each_login_is_tried_and_a_refusal_has_the_registrys_words(site, hub):
    with hosted_registry(hub, "GitLab") as (registry, _):
        site.write("p.yaml", SMALL)
        site.env["DOCKER_AUTH_CONFIG"] = auths(registry, password="expired-password")
        assert "incorrect username or password" in site("inspect", f"{registry}/logins/a:1", status=3).err
        # One that may only read, a helper that this host lacks, and then what `podman login` has stored.
        site.env["DOCKER_AUTH_CONFIG"] = auths(registry, user=READER)
        site.write("docker/config.json", json.dumps({"credHelpers": {registry: "absent"}}))
        site.env["DOCKER_CONFIG"] = str(site.folder / "docker")
        site.write(".config/containers/auth.json", auths(registry))
        assert candidate(site, f"{registry}/logins/a")["tags"]


def test_the_engine_at_a_rate_limit_gets_the_advice_to_log_in_or_to_use_a_mirror(site, hub, monkeypatch):
    with hosted_registry(hub, "Docker Hub", is_over_its_limit=True) as (registry, _):
        monkeypatch.setenv("DOCKER_HOST", site.env["DOCKER_HOST"])
        monkeypatch.setenv("DOCKER_AUTH_CONFIG", auths(registry))
        engine, reference = connect(60), Reference(f"{registry}/limited/a", "1")
        with pytest.raises(HostError, match=r"docker login.*ENVBUILD_REGISTRY_MIRROR"):
            pull(engine, reference, None, SILENT)
        with pytest.raises(HostError, match=r"docker login.*ENVBUILD_REGISTRY_MIRROR"):
            registry_digest(engine, reference)


@pytest.mark.large
def test_pipelines_neither_move_a_tag_back_nor_undo_a_roll_back(site, hub):
    images = {}
    for name in "ab":
        pushed = candidate(site, f"{hub}/sequence/p", text=SMALL + f"env: {{A: {name}}}\n")
        site("promote", pushed["reference"], "--tag=passed", "--report", report_file(site, pushed["digest"]))
        images[name] = pushed["reference"]

    def moves(name, number):
        return site("promote", images[name], f"--sequence={number}", "--json").report["tags"] == ["stable"]

    assert moves("a", 1)
    assert moves("b", 3)
    assert not moves("a", 2)  # an older pipeline that ends late
    assert moves("a", 4)  # a revert
    site("promote", images["b"])
    assert not moves("a", 5)


# conda-forge's cosign 2.5 gives its version as "devel".
@pytest.mark.parametrize("release", ["newest", pytest.param("2.5", marks=pytest.mark.large)])
def test_only_a_pass_that_is_signed_with_the_key_for_that_digest_is_promoted(site, hub, trust, release):
    site.env |= trust
    if release != "newest":
        site.env["PATH"] = f"{conda_tools(f'cosign-{release}', f'cosign={release}')}/bin:{site.env['PATH']}"
    for name in ("ours", "theirs"):
        site.shell("cosign", "generate-key-pair", f"--output-key-prefix={name}")
    with hosted_registry(hub, "GitLab") as (registry, _):
        site.env["DOCKER_AUTH_CONFIG"] = auths(registry)
        pushed = candidate(site, f"{registry}/signed/staging", "--sign=ours.key")
        promote = ["promote", pushed["reference"], "--verify=ours.pub", f"--to={registry}/signed/release"]
        forged = site(*promote, "--report", report_file(site, pushed["digest"]), status=1)
        assert "has a pass, but none that is signed with that key" in forged.err

        def attach_signed(key):
            report = report_file(site, pushed["digest"], host=key)
            site.shell("python", "-c", _ATTACH, pushed["reference"], report, key)

        attach_signed("theirs.key")
        site(*promote, status=1)
        attach_signed("ours.key")
        site(*promote)
        site.write("docker/config.json", auths(registry))
        verify = ["cosign", "verify", "--insecure-ignore-tlog", f"{registry}/signed/release:stable"]
        site.shell(*verify, "--key=ours.pub", DOCKER_CONFIG=str(site.folder / "docker"))
        site.shell(*verify, "--key=theirs.pub", DOCKER_CONFIG=str(site.folder / "docker"), status=12)
    assert "COSIGN_PASSWORD" in site("push", "p.yaml", "--sign=ours.key", COSIGN_PASSWORD="wrong", status=2).err


# What `validate --attach --sign` does after a run on a GPU.
_ATTACH = """
import sys
from envbuild.oci.reference import Reference
from envbuild.session.context import Context
from envbuild.publish.evidence import attach_report
from envbuild.validation.report import parse_report
context = Context()
image = context.remote_image(Reference.parse(sys.argv[1]))
attach_report(image, parse_report(open(sys.argv[2]).read(), ""), context.signer(sys.argv[3]))
"""


def seen_by_trivy(site, *source):
    options = ["--format=json", "--list-all-pkgs", "--scanners=license", "--skip-version-check", "--offline-scan"]
    scanned = site.shell("trivy", source[0], *options, "--disable-telemetry", *source[1:]).json
    system = scanned["Metadata"]["OS"]
    found = {"system": (system["Family"], system["Name"].split(".")[0]), "debian": set(), "python-pkg": set()}
    for result in scanned["Results"]:
        for package in result.get("Packages", []) if result.get("Type") in found else []:
            source = package.get("SrcName"), whole_version(package, "Src")
            name = canonicalize_name(package["Name"])
            found[result["Type"]].add((name, whole_version(package), package.get("Arch"), *source))
    return found


def whole_version(package, prefix=""):
    """Trivy splits a version that it reads from dpkg, and joins the parts before it looks for advisories."""
    epoch, version, release = (package.get(prefix + part, "") for part in ("Epoch", "Version", "Release"))
    return f"{epoch}:" * bool(epoch) + version + f"-{release}" * bool(release)


def same_spelling(purl):
    name, _, version = unquote(purl).partition("@")
    return f"{canonicalize_name(name)}@{version}"


def seen_by_syft(site, command, source):
    scanned = site.shell("syft", command, source, "--output=json").json
    found = {
        "system": (scanned["distro"]["id"], scanned["distro"]["versionID"].split(".")[0]),
        "deb": set(),
        "python": set(),
    }
    for package in scanned["artifacts"]:
        if package["type"] in found:
            found[package["type"]].add(same_spelling(package["purl"]))
    return found


@pytest.mark.large
def test_scanners_find_in_the_sbom_what_they_find_in_the_image(site, hub, trust):
    site.env |= trust | {"PATH": f"{conda_tools('scanners', 'trivy', 'syft')}/bin:{trust['PATH']}"}
    image = candidate(site, f"{hub}/scanned/p", text=SMALL_2 + "compiler: false\n")["reference"]
    site("validate", image, "--attach", "--no-gpu")  # which brings the system's packages into the SBOM
    site("inspect", image, "-o", "evidence")
    by_trivy = seen_by_trivy(site, "image", "--image-src=remote", image)
    assert len(by_trivy["debian"]) > 50
    assert seen_by_trivy(site, "sbom", "evidence/p.cdx.json") == by_trivy
    by_syft = seen_by_syft(site, "scan", f"registry:{image}")
    assert len(by_syft["python"]) > len(site.pins())  # setuptools carries copies of others
    # Syft alone does not see the copies inside pip, which Trivy does.
    by_syft["python"] |= {f"pkg:pypi/{name}@{version}" for name, version, *_ in by_trivy["python-pkg"]}
    assert seen_by_syft(site, "convert", "evidence/p.cdx.json") == by_syft
