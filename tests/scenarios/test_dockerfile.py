"""A profile's text reaches the image unchanged."""

import json
import random
import shutil

import pytest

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
