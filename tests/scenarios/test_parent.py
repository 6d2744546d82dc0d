"""`from`: thin layers on a team's published base, on both routes."""

import pytest

from tests.rig.published import published
from tests.rig.site import SMALL

DIRECT = ("--builder=direct", "--no-validate")


@pytest.fixture
def base(site, hub):
    name = f"{hub}/team/base"
    text = SMALL + f"packages: [tiny]\nenv: {{TEAM: ours}}\ntargets: {{gpus: [T4]}}\nimage: {name}\n"
    site.build(text, "--push", "--allow-unverified", f"--to={name}:stable", name="base")
    return f"{name}:stable"


def test_a_child_adds_thin_layers_and_has_evidence_that_names_its_parent(site, base, hub):
    text = f"from: {base}\npackages: [other, torchvision]\nimage: {hub}/team/child\n"
    done = site.build(text, "--push", "--allow-unverified")
    parent, child = published(base), published(done.report["published"]["reference"])
    assert done.report["facts"]["parent"] == f"{base}@{parent.id}"
    assert [check for check in done.report["checks"] if check["status"] in ("warn", "fail")] == []
    assert done.check("import:tiny").startswith("pass")
    assert done.check("architectures").endswith("they cover T4")
    assert child.image_manifest.layers[: len(parent.image_manifest.layers)] == parent.image_manifest.layers
    assert child.size - parent.size < 300_000
    assert site.python("p.yaml", "import os, other, tiny; print(os.environ['TEAM'])") == "ours"

    evidence = site("inspect", child.reference, "--json", "--extract=evidence").report
    assert parent.id in [component["version"] for component in evidence["sbom"]["components"]]
    site("lock", "evidence/p.yaml", "--check")


def test_directly_from_an_empty_store_neither_torch_nor_the_parent_is_downloaded(site, base, hub, mirrors, tmp_path):
    mirrors.requests.clear()
    store = tmp_path / "empty"
    options = {"ENVBUILD_CACHE_DIR": str(store), "DOCKER_HOST": "unix:///no-engine"}
    text = f"from: {base}\npackages: [other]\ncopy: {{base.yaml: /app/}}\n"
    done = site.build(text, *DIRECT, "--push", "--candidate", f"--to={hub}/team/thin", **options)
    assert {path.rpartition("/")[2].partition("-")[0] for path in mirrors.downloads()} == {"python", "other"}
    assert sum(path.stat().st_size for path in store.glob("layers/*")) < 300_000
    assert (
        site("validate", done.report["published"]["reference"], "--no-gpu", "--json").check("import:other")[:4]
        == "pass"
    )


def test_the_parent_stays_locked_until_it_is_upgraded(site, base):
    site.write("p.yaml", f"from: {base}\n")
    site("lock", "p.yaml")
    first = site.lock()["parent"]["digest"]
    moved = (site.folder / "base.yaml").read_text().replace("ours", "moved")
    site.build(moved, "--push", "--allow-unverified", f"--to={base}", name="base")
    site.write("p.yaml", f"from: {base}\npackages: [other]\n")
    site("lock", "p.yaml")
    assert site.lock()["parent"]["digest"] == first
    assert published(base).id[7:17] in site("outdated", "p.yaml", status=1).out
    site("lock", "p.yaml", "--upgrade", "from")
    assert site.lock()["parent"]["digest"] == published(base).id != first


def test_base_and_from_are_told_apart(site, base, hub):
    site.write("p.yaml", SMALL + f"base: {base}\n")
    assert f"`from: {base}`" in site("lock", "p.yaml", status=2).err
    site.write("p.yaml", f"from: {hub}/nvidia/cuda:standin\n")
    assert "any other image goes under `base`" in site("lock", "p.yaml", status=2).err
