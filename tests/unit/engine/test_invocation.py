from pathlib import Path

import click
import pytest

from envbuild import InputError
from envbuild.cli.running import run_command
from envbuild.engine.invocation import Port, place_for, read_ports, read_volume


@pytest.mark.parametrize(
    ("typed", "port"),
    [
        ("8888", Port("127.0.0.1", "8888", "8888/tcp")),
        ("9000:53/udp", Port("127.0.0.1", "9000", "53/udp")),
        ("0.0.0.0:9000:8888", Port("0.0.0.0", "9000", "8888/tcp")),
    ],
)
def test_a_port_is_on_loopback_unless_an_address_is_given(typed, port):
    assert read_ports(typed) == [port]


def test_a_volume_may_be_relative_but_must_exist(tmp_path):
    (tmp_path / "data").mkdir()
    assert read_volume("data:/d:ro") == f"{tmp_path}/data:/d:ro"
    assert read_volume("./data") == f"{tmp_path}/data:{tmp_path}/data"
    assert read_volume("named:/d") == "named:/d"
    with pytest.raises(InputError, match="does not exist"):
        read_volume("./dta:/d")


@pytest.mark.parametrize(
    ("line", "flags", "command"),
    [
        (
            "p.yaml --network host -e A --ipc=host -w/home/pete -- ls -l",
            "--network host --ipc=host -w/home/pete",
            "ls -l",
        ),
        ("--network host p.yaml --rm -it -v a:/b -- ls", "--network host", "ls"),
        ("--privileged team/image -- ls", "--privileged", "ls"),
        ("p.yaml python -- -c 1", "", "python -c 1"),
        ("p.yaml -v ls", "", "ls"),
    ],
)
def test_flags_that_are_not_ours_go_to_the_engine(line, flags, command):
    context = click.Context(run_command)
    run_command.parse_args(context, line.split())
    assert context.params["target"] in ("p.yaml", "team/image")
    assert (context.meta.get("engine flags", []), context.params["command"]) == (flags.split(), tuple(command.split()))


@pytest.mark.parametrize(
    "folder", ["/", "/usr/local", "/opt", "/opt/env", "/opt/compiler", "/opt/rdma", "/opt/envbuild"]
)
def test_a_folder_that_would_hide_the_images_is_mounted_elsewhere(folder):
    assert place_for(Path(folder), "/workspace") == "/workspace"


def test_any_other_folder_is_mounted_at_its_own_path():
    assert place_for(Path("/opt/rdma-notes"), "/workspace") == "/opt/rdma-notes"
