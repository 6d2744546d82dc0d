"""The profile's `checks`: Python scripts, and commands."""

import pytest
import yaml

NO_DRIVER = "raise RuntimeError('Found no NVIDIA driver on your system')"


@pytest.fixture
def script(environment):
    return lambda source, **options: environment.own_code({"c.py": source}, "checks: [c.py]", **options)["check:c.py"]


@pytest.fixture
def command(environment):
    def command(text, files=(), **options):
        return environment.own_code(dict(files), yaml.safe_dump({"checks": [{"run": text}]}), **options)["run:1"]

    return command


@pytest.mark.parametrize(
    "source",
    [
        "import gpustat_that_is_missing",
        "if torch.cuda.is_available() pass",
        "print('using cuda: False'); assert 0.3 > 0.9",
        "import ctypes; ctypes.CDLL('libcudart.so.99')",
        "print('RuntimeError: No CUDA GPUs are available'); raise SystemExit(1)",
        "try: raise RuntimeError('No CUDA GPUs are available')\nexcept RuntimeError: 1 / 0",
    ],
)
def test_a_failure_that_only_mentions_a_gpu_fails(script, source):
    assert script(source).startswith("fail")


@pytest.mark.parametrize("source", ["raise SystemExit(77)", NO_DRIVER])
def test_status_77_or_torchs_own_error_skips(script, command, source):
    assert script(source).startswith("skip")
    assert command("python step.py", {"step.py": source}).startswith("skip")


def test_torchs_error_fails_where_a_card_was_shown(script, command):
    assert script(NO_DRIVER, cards="0").startswith("fail")
    assert command("python step.py", {"step.py": NO_DRIVER}, cards="0").startswith("fail")


def test_a_command_that_asserts_a_gpu_waits_for_one(environment, command):
    environment.add("engine", "class cuda:\n    is_available = bool")
    assert command("python t.py", {"t.py": "import engine\nassert engine.cuda.is_available()"}).startswith("skip")


def test_pythonoptimize_does_not_turn_off_a_scripts_assertions(script, monkeypatch):
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    assert "AssertionError" in script("assert 0.3 > 0.9")


def test_a_traceback_gets_the_diagnosis_of_an_import(environment, script, command):
    environment.add("pictures", "def read(path): pass")
    source = "import pictures\npictures.read('a', ignoregamma=True)"
    line = command("python tools/load.py", {"tools/load.py": source})
    assert line.startswith("fail: `python tools/load.py`: tools/load.py:2: TypeError")
    assert environment.findings[0].cause["dependency"] == "pictures"
    assert "`constraints: [numpy<1.24]`" in script("raise AttributeError(\"module 'numpy' has no attribute 'float'\")")


def test_a_program_that_is_missing_is_named(command):
    assert "the program no-such-tool" in command("no-such-tool --help")


def test_a_command_works_in_a_copy(environment, command):
    files = {"config.yaml": "a: 1", "out/log.txt": "old", "step.sh": "cat config.yaml"}
    assert command("echo new >out/log.txt; rm p.yaml; touch made; sh step.sh", files).endswith(": a: 1")
    project = environment.root / "project"
    assert ((project / "out/log.txt").read_text(), (project / "made").exists()) == ("old", False)
    assert (project / "p.yaml").exists()


def test_a_file_that_was_not_copied_is_out_of_reach_where_it_could_be_written(environment, command):
    command("echo new >big.bin", {"big.bin": "x" * 2_000_000})
    assert (environment.root / "project/big.bin").stat().st_size == 2_000_000


def test_a_command_stops_at_its_first_error(command):
    assert command("false\necho done").startswith("fail")


def test_a_command_that_does_not_end_fails(command):
    assert "`check_timeout`" in command("sleep 600", timeout=1)


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("open('data/train.bin')", "it uses data,"),
        ("raise OSError(101, 'Network is unreachable')", "it needs the network"),
        ("raise OSError(30, 'Read-only file system')", "where validation lets nothing change"),
    ],
)
def test_what_validation_withholds_is_said_and_fails_nothing(environment, command, source, said):
    (environment.root / "project").mkdir()
    (environment.root / "project/data").symlink_to(environment.site)
    line = command("python t.py", {"t.py": source})
    assert line.startswith("warn")
    assert said in line


def test_a_file_that_the_project_lacks_too_is_a_failure(command):
    assert command("python t.py", {"t.py": "open('data/train.bin')"}).startswith("fail")


def test_without_the_project_each_check_says_that_it_did_not_run(environment):
    checks = environment.own_code({"t.py": ""}, "scripts: [t.py]\nchecks: [{run: 'false'}]", with_project=False)
    assert list(checks) == ["script:t.py", "run:1"]
    assert all(line.startswith("warn: not checked") for line in checks.values())
