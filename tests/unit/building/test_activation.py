import pytest

from envbuild import EnvbuildError
from envbuild.building.activation import activate
from envbuild.building.dockerfile.rendering import Dockerfile, Rendering
from envbuild.recipe.config import Variables
from envbuild.session.context import Context

SCRIPTS = "prefix/etc/conda/activate.d"


def test_the_scripts_run_in_order_and_see_the_packages_files(write, tmp_path, monkeypatch):
    monkeypatch.setenv("OF_THE_HOST", "secret")
    write("prefix/share/data/file")
    write("prefix/etc/conda/env_vars.d/a.json", '{"DECLARED": "yes"}')
    write(
        f"{SCRIPTS}/a.sh",
        """
        echo noise; false
        export _CONDA_SET_DATA=x DATA_CONDA_BACKUP=x CACHE=$HOME/cache COPIED=${OF_THE_HOST:-}
        [ -d $CONDA_PREFIX/share/data ] && export DATA=$CONDA_PREFIX/share/data
        [ -d $CONDA_PREFIX/Library ] && export ON_WINDOWS=1
        return
        """,
    )
    write(f"{SCRIPTS}/b.sh", 'export MORE="$DATA/a \\$b"')
    write(f"{SCRIPTS}/c.csh", "setenv OTHER_SHELL 1")
    wanted = {"DATA": "/opt/env/share/data", "DECLARED": "yes", "MORE": "/opt/env/share/data/a $b"}
    assert activate(tmp_path / "prefix", "/opt/env") == Variables(env=wanted)


def test_a_search_path_is_added_to_and_never_replaced(write, tmp_path):
    write(f"{SCRIPTS}/a.sh", "export PATH=$CONDA_PREFIX/tool:$PATH LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$CONDA_PREFIX/jvm")
    found = activate(tmp_path / "prefix", "/opt/env")
    assert found == Variables(first={"PATH": "/opt/env/tool"}, last={"LD_LIBRARY_PATH": "/opt/env/jvm"})


def test_a_script_that_ends_the_shell_is_named(write, tmp_path):
    write(f"{SCRIPTS}/broken.sh", "echo no licence; exit 0")
    with pytest.raises(EnvbuildError, match=r"broken\.sh.*no licence"):
        activate(tmp_path / "prefix", "/opt/env")


def test_the_profile_wins_and_builds_from_source_get_the_variables_too(golden, tmp_path):
    recipe = Context().locked(golden(env={"GDAL_DATA": "/mine", "LD_LIBRARY_PATH": "/app"})).recipe
    env = {"GDAL_DATA": "/opt/env/share/gdal", "JAVA_HOME": "/opt/env/lib/jvm"}
    activation = Variables({"PATH": "/opt/env/a $b"}, {"LD_LIBRARY_PATH": "/opt/env/jvm"}, env)
    text = Dockerfile(recipe, Rendering(True, tmp_path), activation).text()
    assert text.count('ENV JAVA_HOME="/opt/env/lib/jvm"') == 2 and "share/gdal" not in text
    assert 'ENV PATH="/opt/env/bin:/opt/env/a \\$b"${PATH:+:$PATH}' in text
    assert 'ENV LD_LIBRARY_PATH="/app:/usr/local/nvidia/lib64:/opt/env/nvidia:/opt/env/jvm"' in text
    assert recipe.input_hash in text
