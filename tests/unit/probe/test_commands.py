"""The console scripts of requested packages."""

import socket

import pytest


@pytest.fixture
def start(environment):
    environment.add("hub", requested=False)

    def start(source, entry="tool = tool.cli:main", **options):
        entries = f"[console_scripts]\n{entry}\n[other.group]\nplugin = absent:x\n"
        files = {"tool/__init__.py": "", "tool/cli.py": source, "tool-1.0.dist-info/entry_points.txt": entries}
        environment.add("tool", files)
        return environment.judge(**options).get("command:tool", "none")

    return start


@pytest.mark.parametrize("source", ["from hub import gone", "def main(): from hub import gone", "other = 1"])
def test_a_main_command_that_cannot_start_fails(start, source):
    assert start(source).startswith("fail: starting `tool` fails")


def test_its_failure_is_diagnosed(environment, start):
    start("from hub import gone")
    assert [(cause["package"], cause["dependency"]) for cause in environment.causes] == [("tool", "hub")]


def test_a_main_command_only_warns_if_it_trips_over_a_requested_package_that_it_does_not_need(environment, start):
    environment.add("client")
    assert start("from client import gone").startswith("warn")


def test_a_command_may_name_a_submodule_after_its_colon(start):
    assert start("def main(): pass", "tool = tool:cli.main").startswith("pass")


def test_another_command_only_warns(start):
    assert start("from hub import gone", "tool-convert = tool.cli:main").startswith("warn")


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("import argparse\ndef main(): argparse.ArgumentParser().parse_args(); 1 / 0", "pass"),
        ("import sys\ndef main(): open(sys.argv[1])", "pass"),
        ("import sys\ndef main(): sys.exit('install the extra')", "pass"),
        ("import os\ndef main(): os.execlp('false', 'false')", "pass"),
        ("def main(): input()", "pass"),
        ("import optional", "skip"),
        ("raise RuntimeError('Found no NVIDIA driver on your system')", "skip"),
    ],
)
def test_a_command_that_is_only_odd_raises_no_alarm(start, source, status):
    assert start(source).startswith(status)


def test_a_command_that_names_an_extra_is_left_alone(start):
    assert start("1 / 0", "tool = tool.cli:main [web]") == "none"


def test_a_command_that_goes_to_work_is_ended(start):
    source = "import signal, time\ndef main():\n    signal.alarm(signal.alarm(0) and 1)\n    time.sleep(600)"
    assert start(source, timeout=600) == "pass: started tool"


def test_a_command_has_no_network(start):
    with socket.create_server(("127.0.0.1", 0)) as server:
        start(f"import socket\ndef main(): socket.create_connection({server.getsockname()})")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_the_users_own_command_and_one_in_a_foreign_environment_are_not_started(environment, start):
    mark = environment.root / "mark"
    source = f"def main(): open({str(mark)!r}, 'w')"
    assert start(source, local=["tool"]) == "pass: loaded tool"
    assert start(source, ours=False) == "none"
    assert not mark.exists()
    start(source)
    assert mark.exists()
