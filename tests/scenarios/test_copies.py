"""`copy` onto what an image holds already gives the same files on every route."""

import json

import pytest

from tests.rig.site import SMALL

DIRECT = ("--builder=direct", "--no-validate", "--push", "--candidate")
ODD_NAME = ".it's [a] $file*\\?"
# Folders that are not root's, and links to them.
PARENTS_STEPS = [
    "mkdir -p /data/inner && chown -R 1000:100 /data && chmod 2770 /data && chmod 700 /data/inner",
    "ln -s /data /work && ln -s inner /data/link && echo old >/data/target && ln -s target /data/alias",
    "chown 1000:100 /opt/env /opt/env/bin /opt/env/lib/python3.7/site-packages /usr/local/bin",
]
# Each entry, and the files that it gives.
ONTO_THE_BASE = [
    ("tool.sh", "/usr/local/bin", ["/usr/local/bin/tool.sh"]),
    ("tool.sh", "/opt/env/bin", ["/opt/env/bin/tool.sh"]),
    ("tool.sh", "/bin", ["/usr/bin/tool.sh"]),
    (ODD_NAME, "/tmp", [f"/tmp/{ODD_NAME}"]),
    ("system", "/", ["/usr/sbin/helper", "/tmp/note"]),
    ("app", "/app", ["/app/inner/a", "/app/link/b"]),
    ("tool.sh", "/app/inner", ["/app/inner/tool.sh"]),
    ("tool.sh", "/new", ["/new"]),
]
ONTO_THE_PARENT = [
    ("tool.sh", "/work", ["/data/tool.sh"]),
    ("tool.sh", "/work/deep/", ["/data/deep/tool.sh"]),
    ("tool.sh", "/data/alias", ["/data/target"]),
    ("app", "/work", ["/data/inner/a", "/data/inner/b"]),
]
BASES_FOLDERS = {"/tmp": "d 1777 0:0", "/bin": "l 777 0:0", "/sbin": "l 777 0:0", "/opt/env/bin": "d 755 0:0"}
PARENTS_FOLDERS = {
    "/data": "d 2770 1000:100",
    "/data/inner": "d 700 1000:100",
    "/work": "l 777 0:0",
    **dict.fromkeys(["/data/link", "/data/alias"], "l 777 0:100"),
    **dict.fromkeys(["/opt/env", "/opt/env/lib/python3.7/site-packages", "/usr/local/bin"], "d 755 1000:100"),
}
DESCRIBE = """
import json, os, stat, sys
def describe(path):
    status = os.lstat(path)
    kind = stat.filemode(status.st_mode)[0]
    text = f"{kind} {stat.S_IMODE(status.st_mode):o} {status.st_uid}:{status.st_gid}"
    return f"{text} {open(path).read()}" if kind == "-" else text
print(json.dumps({path: describe(path) for path in sys.argv[1:] if os.path.lexists(path)}))
"""


def on_every_route(site, hub, text):
    """Yield each route's name, and the image that it gives."""
    yield "engine", site.build(text, "--no-validate").report["image"]
    yield "engine with steps", site.build(text + "run: ['true']\n", "--no-validate").report["image"]
    reference = site.build(text, *DIRECT, f"--to={hub}/team/copies").report["published"]["reference"]
    site.shell("docker", "pull", reference)
    yield "direct", reference
    for builder, uses_buildkit in (("buildkit", "1"), ("classic", "0")):
        site("render", "p.yaml", "-o", builder, ENVBUILD_BUILDER=builder)
        site.shell(
            "docker", "build", "--network=none", f"--tag=copies:{builder}", builder, DOCKER_BUILDKIT=uses_buildkit
        )
        yield f"rendered for {builder}", f"copies:{builder}"


@pytest.mark.large
@pytest.mark.parametrize("below", ["parent", "base"])
def test_a_copy_goes_into_folders_and_through_links_and_leaves_them_as_they_are(site, hub, below):
    for name in ("tool.sh", ODD_NAME, "system/sbin/helper", "system/tmp/note", "app/inner/a", "app/link/b"):
        site.write(name, "copied")
    start, entries, expected = SMALL, ONTO_THE_BASE, dict(BASES_FOLDERS)
    if below == "parent":
        parent = f"{hub}/team/owned:stable"
        site.build(
            SMALL + f"run: {json.dumps(PARENTS_STEPS)}\n", "--push", "--allow-unverified", f"--to={parent}", name="b"
        )
        start, entries = f"from: {parent}\npackages: [tiny]\n", ONTO_THE_PARENT + ONTO_THE_BASE
        expected |= PARENTS_FOLDERS | {"/opt/env/bin": "d 755 1000:100"}
    expected |= {path: "- 644 0:0 copied" for _, _, paths in entries for path in paths}
    text = start + f"copy: {json.dumps([{source: destination} for source, destination, _ in entries])}\n"
    found = {}
    for route, image in on_every_route(site, hub, text):
        done = site.shell("docker", "run", "--rm", "--network=none", image, "python", "-c", DESCRIBE, *expected)
        found[route] = {path: done.json.get(path) for path in expected if done.json.get(path) != expected[path]}
    assert found == {route: {} for route in found}
