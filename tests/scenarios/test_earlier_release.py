"""The releases that wrote format 1 store things, and today's code uses them."""

import subprocess

import pytest

from envbuild.common import documents
from envbuild.engine.images import STAGE_PREFIX
from tests.rig.nvidia import gpu_report
from tests.rig.published import digest_at
from tests.rig.site import ROOT, SMALL

# The first wrote fewer optional fields, and its images have no RDMA libraries.
FIRST, SECOND, LATEST = "9a426fd", "971dab1", "2ced9e4"
large = pytest.mark.large


@pytest.fixture(params=[pytest.param(FIRST, marks=large), SECOND, pytest.param(LATEST, marks=large)])
def release(request):
    return request.param


def git(*arguments):
    return subprocess.run(["git", "-c", "safe.directory=*", *arguments], cwd=ROOT, capture_output=True)


@pytest.fixture
def earlier(release, tmp_path):
    """The variables that make a command run that release, which is taken from git's history."""
    if git("rev-parse", "--is-shallow-repository").stdout == b"true\n":
        git("fetch", "--unshallow")
    archive = git("archive", release, "envbuild", "templates")
    if archive.returncode:
        pytest.skip(f"this checkout lacks the history, and cannot fetch it: {archive.stderr.decode().strip()}")
    (tmp_path / "earlier").mkdir()
    subprocess.run(["tar", "-xC", tmp_path / "earlier"], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(tmp_path / "earlier")}


def forget_stages(docker):
    """So that the next build of SMALL starts from what a bundle holds, as on another host."""
    for image in docker.images():
        if "CUDA_VERSION=11.5" in str(docker.inspect_image(image["Id"])["Config"]["Env"]):
            for tag in image["RepoTags"] or ():
                if tag.startswith(STAGE_PREFIX):
                    docker.remove_image(tag, noprune=True)


def test_what_it_published_cached_rendered_and_bundled_still_works(
    site, release, earlier, mirrors, hub, docker, quick_apptainer
):
    assert "earlier" in site.shell("python", "-c", "import envbuild; print(envbuild.__file__)", **earlier).out
    site.env["ENVBUILD_CACHE_DIR"] = str(site.folder.parent / "earlier-cache")
    repository = f"{hub}/team/earlier-{release}"
    site.write("note.txt", "carried")
    text = SMALL + f"packages: [tiny]\ncopy: {{note.txt: /opt/note}}\nimage: {repository}\n"
    built = site.build(text, "--push", "--candidate", **earlier).report
    site("export", "bundle", "p.yaml", "-o", "p.tar", **earlier)
    site("render", "p.yaml", "-o", "context", **earlier)
    site.env |= quick_apptainer
    site("export", "sif", "p.yaml", "-o", "earlier.sif", **earlier)
    lock, digest = (site.folder / "p.lock").read_text(), built["published"]["digest"]
    by_tag = f"{repository}:{built['published']['tags'][0]}"
    docker.remove_image(built["image_id"], force=True)

    assert site("inspect", by_tag, "--json").report["verdict"] == "static-only"
    assert site("validate", by_tag, "--no-gpu", "--attach", "--json").report["image_id"] == built["image_id"]
    site("promote", by_tag, "--report", site.write("r.json", documents.dump(gpu_report(built["image_id"]))))
    assert digest_at(f"{repository}:stable") == digest
    assert site("validate", "earlier.sif", "--no-gpu", "--json").report["verdict"] == "static-only"
    assert site.shell("apptainer", "-q", "exec", "earlier.sif", "cat", "/opt/note").out == "carried"
    assert digest in site("export", "sif", built["published"]["reference"], "-o", "p.sif").out

    mirrors.requests.clear()
    assert "is up to date" in site("lock", "p.yaml").out
    if release == FIRST:  # it left no mark of which files are its own
        assert "envbuild did not write it" in site("render", "p.yaml", "-o", "context", status=2).err
    site("render", "p.yaml", "-o", "another" if release == FIRST else "context")
    site("build", "p.yaml", "--no-gpu", "--locked")
    assert mirrors.downloads() == []
    assert (site.folder / "p.lock").read_text() == lock
    assert "freed 0 B" not in site("cache", "prune", "--all").out
    assert list((site.folder.parent / "earlier-cache/files").iterdir()) == []
    forget_stages(docker)
    image = site("build", "--offline", "p.tar", "--no-gpu", "--json").report["image"]
    assert site.python(image, "print(open('/opt/note').read())") == "carried"
    assert site.python(image, "import os; print(os.path.exists('/opt/rdma'))") == str(release != FIRST)


def test_a_child_is_built_on_a_base_that_it_published(site, release, earlier, hub):
    repository = f"{hub}/team/base-{release}"
    base = site.build(SMALL + f"image: {repository}\n", "--push", "--candidate", name="base", **earlier).report
    child = site.build(f"from: {repository}:{base['published']['tags'][0]}\npackages: [tiny]\n").report
    assert child["verdict"] == "static-only"


def test_a_job_that_it_recorded_runs_again(cluster, release, earlier, sif):
    cluster.folder.chmod(0o777)  # envbuild submits these jobs, as a root with no capabilities
    command = ["sh", "-c", "echo $RANK >>ranks"]
    submit = ["job", sif, "--no-gpu-check", "--nodes=2", "--submit", "--", *command]
    job = cluster(*submit, prefix=cluster.inside, **earlier).out.strip()
    assert ("attempt" in cluster.finished(job)[0]) == (release != FIRST)
    again = cluster("job", "--again", f"envbuild-jobs/{job}.json", "--submit", prefix=cluster.inside).out.strip()
    record, log = cluster.finished(again)
    assert record["exit_status"] == 0, log
    assert sorted((cluster.folder / "ranks").read_text().split()) == ["0", "0", "1", "1"]
