"""A profile's text reaches the image unchanged, and the engines accept the reviewed Dockerfiles."""

import json
import random
import re
import shutil
import tarfile

import pytest

from envbuild import Settings, load_profiles
from envbuild.building.dockerfile.rendering import Dockerfile, Rendering
from envbuild.recipe.steps import LinkLibraries
from envbuild.session.context import Context
from tests.rig.site import ROOT, SMALL
from tests.unit.building.test_dockerfile import PIECES

DATA = ROOT / "tests/data"


@pytest.mark.parametrize("builder", ["buildkit", "classic"])
def test_hostile_values_reach_the_image_unchanged(site, builder):
    draw = random.Random(builder)
    words = ["".join(draw.choices(PIECES, k=6)) for _ in range(12)] + ["".join(PIECES), "\\", "<<EOF"]
    env = {f"V{index}": word for index, word in enumerate(words)}
    paths = [f"/opt/x{word}x" for word in words[-7:]]
    shutil.copy(DATA / "golden.yaml", site.folder / "source")
    fields = {
        "env": env,
        "copy": [{"source": path} for path in paths],
        "run": ["cat >/opt/step <<'EOF'\n$HOME \\\nEOF"],
    }
    site.build(SMALL + "".join(f"{key}: {json.dumps(value)}\n" for key, value in fields.items()), "--builder", builder)
    code = (
        "import glob, json, os; print(json.dumps([dict(os.environ), glob.glob('/opt/x*'), open('/opt/step').read()]))"
    )
    variables, files, step = json.loads(site.python("p.yaml", code))
    assert env.items() <= variables.items() and sorted(files) == sorted(paths) and step == "$HOME \\\n"


def write_context_for(site, builder):
    """The golden Dockerfile with all that it reads. Its bases are the stand-in, and apt and Python do nothing."""
    (profile,) = load_profiles(DATA / "golden.yaml")
    settings = Settings(cache_dir=site.folder / "unused")
    recipe = Context(settings).locked(profile).recipe
    for name in Dockerfile(recipe, Rendering(builder == "buildkit", settings.cache_dir)).files():
        if not name.startswith("copy-0"):
            site.write(f"{builder}/{name}", "#!/bin/sh\n").chmod(0o755)
    shutil.copytree(DATA / "kernels", site.folder / builder / "copy-0")
    python = site.write("python", "#!/bin/sh\nmkdir -p /built /staged/opt/env && touch /staged/opt/env/built\n")
    python.chmod(0o755)
    (site.folder / builder / "layers").mkdir()
    for step in (*recipe.package_steps(), *recipe.steps_of(LinkLibraries)):
        with tarfile.open(site.folder / builder / f"layers/{step.name}.tar.gz", "w:gz") as layer:
            layer.add(python, f"opt/env/bin/{step.name}")
    base = f"{site.env['ENVBUILD_REGISTRY_MIRROR']}/nvidia/cuda:standin"
    text, count = re.subn(r"nvidia/cuda\S+@sha256:\w+", base, (DATA / f"Dockerfile.{builder}").read_text())
    assert count == 2
    site.write(f"{builder}/Dockerfile", text)


@pytest.mark.parametrize(
    ("engine_name", "builder"),
    [
        ("docker", "buildkit"),
        ("docker", "classic"),
        pytest.param("podman", "buildkit", marks=pytest.mark.large),
        pytest.param("podman", "classic", marks=pytest.mark.large),
    ],
)
def test_the_golden_dockerfiles_are_accepted(site, request, engine_name, builder):
    api = request.getfixturevalue(engine_name)
    write_context_for(site, builder)
    uses_buildkit = str(int((engine_name, builder) == ("docker", "buildkit")))
    site.shell("docker", "build", "--network=host", "--tag=golden:1", builder, DOCKER_BUILDKIT=uses_buildkit)
    config = api.inspect_image("golden:1")["Config"]
    assert (config["Labels"]["envbuild.input-hash"], config["Cmd"]) == ("0", ["python"])
    assert not config["Entrypoint"] and 'GREETING=say "$HOME"' in config["Env"]
    files = ["/opt/env/bin/torch", "/opt/env/built", "/opt/kernels/pyproject.toml"]
    assert site.shell("docker", "run", "--rm", "--network=none", "golden:1", "ls", *files).out.split() == files
