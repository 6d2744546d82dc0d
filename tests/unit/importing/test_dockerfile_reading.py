"""What `init --from` takes from a Dockerfile's here-documents and pip commands."""

import pytest

from envbuild import InputError
from envbuild.common.platform import LINUX_AMD64
from envbuild.importing.reading import read_source


@pytest.fixture
def read(write):
    return lambda text: read_source(write("Dockerfile", f"FROM python:3.11\n{text}\n"), "", LINUX_AMD64)


@pytest.mark.parametrize(
    "text",
    [
        "RUN make -j$((1<<2))",
        "RUN echo $(( (1 + 1) << N ))",
        'RUN python -c "print(1 <<BITS)"',
        "RUN echo 'a <<END'",
        'RUN ["python", "-c", "1 <<2"]',
        "RUN cat <<<word",
        "ENV SHIFT <<2",
        "COPY <<END-1 <<'END 2' /opt/\nRUN pip install no\nEND-1\nRUN pip install no\nEND 2",
        "RUN cat << END >file\npip install no \\\nEND",
        "RUN <<-END\n\tcat <<INNER >file\npip install no\nINNER\n\tEND",
        'RUN <<"END" bash\nif test -e x; then\n  pip install no\nfi\nEND',
    ],
)
def test_what_follows_is_read(read, text):
    assert [entry.name for entry in read(f"{text}\nRUN pip install after").packages] == ["after"]


def test_a_scripts_commands_are_read(read):
    found = read("RUN <<END\n# a comment\nfor x in a; do echo $x; done\npip install one \\\n  two\nEND")
    assert [(entry.name, entry.place) for entry in found.packages] == [("one", "Dockerfile:5"), ("two", "Dockerfile:5")]


def test_a_document_that_never_ends_is_refused(read):
    with pytest.raises(InputError, match=r"Dockerfile:2: .* no line `END`"):
        read("RUN cat <<END\nRUN pip install after")


def test_pips_options_are_carried_over(read):
    found = read("RUN pip install --pre --no-binary one -C 'a=b c' one")
    assert (found.pip_options, found.packages[0].config_settings) == (["--pre", "--no-binary=one"], ("a=b c",))


@pytest.mark.parametrize(
    ("command", "left_out"),
    [
        ("echo $((1<<2))", []),
        ("echo $(date; uname -a) `a | b`", []),
        ("echo ';' \\; \"a || b\" done", []),
        ("make -j$(( (1 + 1) << 2 )) all", ["make -j$(( (1 + 1) << 2 )) all"]),
        ("((jobs = 1 << 2))", ["((jobs = 1 << 2))"]),
        ("make 2>&1 | tee log", ["make 2>&1", "tee log"]),
        ("bash <(curl x; pip install no)", ["bash <(curl x; pip install no)"]),
        ("(cd src; make)", ["cd src", "make"]),
    ],
)
def test_a_command_ends_only_where_the_shell_ends_it(read, command, left_out):
    found = read(f"RUN {command} && pip install after 2>&1")
    assert found.notes == [f"not carried over: Dockerfile:2: {text}" for text in left_out]
    assert [entry.name for entry in found.packages] == ["after"]


@pytest.mark.parametrize("word", ["$(cat more.txt)", "`cat more.txt`", "two==$(cat VERSION)"])
def test_the_packages_beside_a_substitution_are_kept(read, word):
    found = read(f"RUN pip install one {word} three")
    assert [entry.name for entry in found.packages] == ["one", "three"]
    assert found.notes == [f"not carried over: Dockerfile:2: {word} (what it names is not known here)"]


@pytest.mark.parametrize(("text", "what"), [("echo 'a", "quote"), ("echo $(a", "parenthesis")])
def test_a_line_that_the_shell_cannot_read_is_named(read, text, what):
    assert read(f"RUN {text}").notes == [f"not carried over: Dockerfile:2: {text} (a {what} is not closed)"]
