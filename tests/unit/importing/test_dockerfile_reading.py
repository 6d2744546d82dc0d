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
