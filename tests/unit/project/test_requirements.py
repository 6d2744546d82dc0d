import os
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement as Pep508

from envbuild import InputError, load_profiles
from envbuild.profile.writer import dump_profile
from tests.unit.fuzzing import quick, text_of

INDEX = "https://index.invalid/simple"


@pytest.fixture
def read(write, profile_with):
    def read(text):
        write("r.txt", text.encode())
        return profile_with("requirements: r.txt\n")

    return read


def texts(profile):
    return [requirement.text(profile.folder) for requirement in profile.packages]


def test_a_line_is_split_at_the_first_word_that_starts_with_a_dash(read):
    profile = read("tiny==1.0+cu111 -f https://links.invalid/page.html\n")
    assert (texts(profile), profile.find_links) == (["tiny==1.0+cu111"], ("https://links.invalid/page.html",))


@pytest.mark.parametrize(
    "line",
    [f"-i {INDEX} --trusted-host h", f"--trusted-host h -i {INDEX}", f"-i{INDEX}", f"--index-u='{INDEX}'"],
)
def test_an_index_is_found_wherever_it_stands_on_its_line(read, line):
    assert read(line).indexes == (INDEX,)


def test_an_option_that_is_not_followed_is_reported(read):
    profile = read("tiny\n--trusted-host h\n")
    assert texts(profile) == ["tiny"]
    assert profile.ignored_options == ("r.txt:2: --trusted-host h",)


def test_the_options_that_change_what_is_installed_are_kept_and_can_be_written(read, write):
    lines = "--pre --require-hashes\n--no-binary A_b,c\ntiny -C a=b --config-settings '--build-option=-j 2'\n"
    profile = read(f"{lines}--extra-index-url {INDEX}\n")
    (again,) = load_profiles(write("again.yaml", dump_profile(profile)))
    for one in (profile, again):
        assert one.packages[0].config_settings == ("a=b", "--build-option=-j 2")
        assert one.packages[0].needs_hashes
        assert (one.pip_options, one.extra_indexes) == (("--pre", "--no-binary=a-b,c"), (INDEX,))
        assert not one.ignored_options


def test_an_entry_with_hundreds_of_hashes_can_be_written(read, write):
    profile = read("tiny==1" + "".join(f" \\\n --hash=sha256:{number:064}" for number in range(300)))
    (again,) = load_profiles(write("again.yaml", dump_profile(profile)))
    assert len(again.packages[0].hashes) == 300


def test_r_in_a_file_of_constraints_names_requirements(read, write):
    write("c.txt", "limited<2\n-r more.txt\n")
    write("more.txt", "more\n")
    profile = read("-c c.txt\n")
    printed = subprocess.check_output([sys.executable, "-c", _PIP_WANTS, "r.txt"], text=True)
    assert texts(profile) == printed.split() == ["more"]
    assert [limit.name for limit in profile.constraints] == ["limited"]


def test_a_bare_word_after_e_is_a_folder(read):
    assert texts(read("-e distiller[dev]\n")) == ["-e ./distiller[dev]"]


@pytest.mark.parametrize("options", ["--no-index --find-links ./w", f"--index-url {INDEX}"])
def test_a_file_can_turn_the_default_index_off(read, options):
    assert texts(read(f"tiny\n{options}\n")) == ["tiny --no-index"]


@pytest.mark.parametrize("options", [f"--extra-index-url {INDEX}", "-i https://download.pytorch.org/whl/cu115"])
def test_an_extra_index_or_the_torch_index_leaves_it_on(read, options):
    assert texts(read(f"tiny\n{options}\n")) == ["tiny"]


def test_extra_indexes_are_searched_before_the_main_one(read):
    assert read(f"-i {INDEX}\n--extra-index-url {INDEX}2\n").indexes == (INDEX + "2", INDEX)


def test_a_variable_in_a_version_is_expanded(read, monkeypatch):
    monkeypatch.setenv("V", "1.5")
    assert texts(read("tiny==${V}\n")) == ["tiny==1.5"]


def test_a_variable_that_is_not_set_is_named(read):
    with pytest.raises(InputError, match=r"r.txt:1: \$\{NOT_SET\} is used"):
        read("tiny==${NOT_SET}\n")


def test_a_variable_that_holds_an_index_stays_a_variable(read, monkeypatch):
    monkeypatch.setenv("IDX", "https://me:pw@index.invalid/token")
    assert read("--extra-index-url ${IDX}\n").indexes == ("${IDX}",)


def test_a_variable_that_holds_a_folder_is_expanded(read, monkeypatch, tmp_path):
    monkeypatch.setenv("WHEELS", "/opt/wheels")
    assert read("-f ${WHEELS}/new\n").find_links == ("/opt/wheels/new",)


def test_a_sha512_hash_is_kept(read):
    assert texts(read(f"tiny --hash sha512:{'A' * 128}\n")) == [f"tiny --hash=sha512:{'a' * 128}"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("http://[::1/x.whl", "no valid host"),
        ("tiny --hash=md5:00", "not a hash"),
        ("tiny -C a", "not a setting"),
        ("-C a=b", "no requirement before it"),
        ("--no-binary a;b", "not a package's name"),
        ("--frobnicate", "unknown option"),
        ("-i", "has no value"),
        ("--pre tiny", "follows --pre"),
        ("-r r.txt", "includes itself"),
        ("tiny\n<<<<<<< HEAD", "r.txt:2: .*merge conflict"),
        pytest.param("tiny" + " " * 900_000 + "x", "over 10,000 characters", id="spaces"),
    ],
)
def test_a_line_that_cannot_be_read_is_named(read, line, cause):
    with pytest.raises(InputError, match=cause):
        read(line)


def test_a_file_that_is_included_many_times_is_read_once(read, write):
    for number in range(20):
        write(f"{number}.txt", f"-r {number + 1}.txt\n" * 5)
    write("20.txt", "tiny\n")
    assert texts(read("-r 0.txt\n")) == ["tiny"]


def test_a_fifo_is_refused(profile_with, tmp_path):
    os.mkfifo(tmp_path / "r.txt")
    with pytest.raises(InputError, match="FIFO"):
        profile_with("requirements: r.txt\n")


PIECES = [*"[]@;#=<>,'\"\\/:%. \t\n-", "tiny", "A_b", "1.0", "==", "-e ", "-r ", "-f ", "-i ", " --hash=", "sha256:"]
PIECES += ["0" * 64, "https://", "git+", "file:", "host", "${PATH}", "${NONE}", "[::1", ".whl", "#egg=", "os_name", "~"]


@quick
@given(text_of(PIECES))
def test_any_file_is_read_or_refused_and_what_is_read_can_be_written(read, write, text):
    try:
        profile = read(text)
    except InputError:
        return
    with suppress(InputError):  # a folder's name may hold what the syntax cannot
        (again,) = load_profiles(write("again.yaml", dump_profile(profile)))
        assert [r.name for r in again.packages] == [r.name for r in profile.packages]


_PIP = """
import sys
from pip._internal.network.session import PipSession
from pip._internal.req.req_file import parse_requirements
for found in parse_requirements(sys.argv[1], PipSession()):
    print(found.requirement, *(found.options or {}).get("hashes", {}).get("sha256", []), sep="|")
"""
_PIP_WANTS = _PIP.replace("    print(", "    if not found.constraint:\n        print(")
lines = st.tuples(
    st.sampled_from(["tiny", "a-b[x,y]", "c"]),
    st.sampled_from(["", "==1.0", " >= 1, <2", "==1.0+cu111"]),
    st.sampled_from(["", " ; os_name == 'posix'", ';python_version<"4"']),
    st.sampled_from(["", f" --hash=sha256:{'1' * 64}", f" \\\n  --hash sha256:{'2' * 64}", " --config-settings a=b"]),
    st.sampled_from(["", "  # a comment -r x", " -f https://links.invalid/"]),
).map("".join)


@settings(quick, suppress_health_check=list(HealthCheck), max_examples=3)
@given(st.lists(lines, min_size=100, max_size=100))
def test_lines_are_read_as_pip_reads_them(read, lines):
    ours = {(str(Pep508(r.pep508)), r.hashes) for r in read("\n".join(lines)).packages}
    printed = subprocess.check_output([sys.executable, "-c", _PIP, "r.txt"], text=True).splitlines()
    assert ours == {(str(Pep508(line.split("|")[0])), tuple(line.split("|")[1:])) for line in printed}


def test_files_that_were_joined_keep_their_comments(read):
    assert texts(read("\ufeffone\n\ufeff# the second file\ntwo\n")) == ["one", "two"]
