"""Images that start a server, and secrets for their `run` steps."""

import json
import subprocess

import pytest

from tests.rig.site import SMALL

TOKEN = "hf_madeUpForThisTest0123"
SERVER = """
import os, sys
print(os.getuid(), os.getcwd(), *sys.argv[1:])
"""
SERVING = """\
copy: {serve.py: /srv/model/}
workdir: /srv/model
entrypoint: python serve.py
command: [--greeting, 'a "b" $HOME']
user: 1234:1234
ports: [8080, 5000/udp]
labels: {team.example/owner: 'the "vision" $group'}
"""


def start_of(config):
    keys = ("Entrypoint", "Cmd", "WorkingDir", "User", "ExposedPorts")
    return {key: config.get(key) for key in keys} | {"owner": config["Labels"]["team.example/owner"]}


@pytest.mark.large
def test_an_image_starts_as_its_profile_says_on_every_route_and_passes_that_on(site, docker, hub):
    site.write("serve.py", SERVER)
    done = site.build(SMALL + SERVING + f"image: {hub}/team/serving\n", "--push", "--allow-unverified")
    assert done.check("start") == "pass: python can start in /srv/model, as 1234:1234"
    image = done.report["image"]
    assert (
        site.shell("docker", "run", "--rm", "--network=none", image).out == '1234 /srv/model --greeting a "b" $HOME\n'
    )
    expected = start_of(docker.inspect_image(image)["Config"])
    assert expected["ExposedPorts"] == {"8080/tcp": {}, "5000/udp": {}}
    assert expected["owner"] == 'the "vision" $group'

    # `run` takes a command in place of the entrypoint, and starts the image's own if it is given none.
    assert site.python("p.yaml", "import os; print(os.getcwd())") == str(site.folder)
    assert site("run", "p.yaml", "--no-gpu").out == '0 /srv/model --greeting a "b" $HOME\n'

    flags = ["--builder=direct", "--no-validate", "--push", "--candidate", f"--to={hub}/team/serving-direct"]
    direct = site("build", "p.yaml", "--json", *flags).report["published"]["reference"]
    site.shell("docker", "pull", direct)
    assert start_of(docker.inspect_image(direct)["Config"]) == expected

    child = site.build(
        f"from: {image}\ncommand: [--other]\nrun: [touch made-as-root]\n", "--no-validate", name="child"
    ).report["image"]
    assert start_of(docker.inspect_image(child)["Config"]) == expected | {"Cmd": ["--other"]}


def test_an_image_that_could_not_start_fails(site):
    done = site.build(SMALL + "workdir: /srv/new\ncommand: python serve.py\n", status=1)
    assert done.check("start").startswith("fail: /srv/new/serve.py is not in the image")


def test_a_secret_reaches_run_steps_and_nothing_keeps_it(site, docker):
    step = 'echo "token $HF_TOKEN"; echo -n "$HF_TOKEN" | wc -c >/opt/length; sleep 9999 & setsid sleep 9999 &'
    text = SMALL + "secrets: [HF_TOKEN]\nrun: " + json.dumps([step]) + "\n"
    assert "export HF_TOKEN" in site.build(text, status=2, HF_TOKEN="").err
    assert "need BuildKit" in site.build(text, "--builder=classic", status=3, HF_TOKEN=TOKEN).err

    done = site.build(text, "--verbose", HF_TOKEN=TOKEN)
    assert "token ***" in done.err
    assert TOKEN not in done.text
    assert site.python("p.yaml", "print(open('/opt/length').read())") == str(len(TOKEN))
    saved = b"".join(docker.get_image(done.report["image"]))
    assert b"/opt/length" in saved
    assert TOKEN.encode() not in saved
    assert subprocess.run(["grep", "-rl", TOKEN, site.folder, site.env["ENVBUILD_CACHE_DIR"]]).returncode == 1

    leaking = SMALL + "secrets: [HF_TOKEN]\nrun: ['echo $HF_TOKEN >~/.token']\n"
    refused = site.build(leaking, status=1, HF_TOKEN=TOKEN)
    assert "the step left the secret HF_TOKEN in /root/.token" in refused.err
    assert TOKEN not in refused.text
