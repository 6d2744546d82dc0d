"""A folder with several files that say what it needs."""

import pytest

from tests.rig.packages import git

COG = "build:\n  system_packages: [sox]\n  python_packages: [from-cog]\n"
ENVIRONMENT = "dependencies: [{pip: [from-conda]}]"


@pytest.fixture
def commit(write, tmp_path):
    git(tmp_path, "init", "--quiet")

    def commit(name, text, day):
        write(name, text)
        git(tmp_path, "add", name)
        git(tmp_path, "commit", "--quiet", "--message=change", f"--date={day}T12:00:00Z")

    return commit


@pytest.mark.parametrize(
    ("name", "text", "day", "package"),
    [
        ("environment.yml", ENVIRONMENT, "2021-01-01", "from-pip"),
        ("environment.yml", ENVIRONMENT, "2022-12-01", "from-conda"),
        ("environment.yml", "dependencies: [one, {pip: [-r requirements.txt]}]", "2021-01-01", "one"),
        ("cog.yaml", COG, "2021-01-01", "from-pip"),
        ("cog.yaml", COG, "2024-01-01", "from-cog"),
    ],
)
def test_the_file_that_is_kept_up_is_read(repository, commit, name, text, day, package):
    commit(name, text, day)
    commit("requirements.txt", "from-pip", "2023-01-01")
    assert repository({})["packages"][0] == package


def test_the_choice_comes_with_its_reason(repository, commit):
    commit("environment.yml", ENVIRONMENT, "2021-01-01")
    commit("requirements.txt", "from-pip", "2023-01-01")
    assert repository({}).says("reading requirements.txt, since", "2023-01-01", "environment.yml on 2021-01-01")


def test_with_no_history_a_cog_yaml_gives_only_its_system_packages(repository):
    result = repository({"cog.yaml": COG, "requirements.txt": "from-pip"})
    assert (result["packages"], result["apt"]) == (["from-pip"], ["sox"])


def test_of_like_files_the_one_for_gpus_is_read(repository):
    assert repository({"requirements-cpu.txt": "slow", "requirements-gpu.txt": "fast"})["packages"] == ["fast"]


def test_a_file_for_developers_is_not_taken_for_the_requirements(repository):
    assert repository({"requirements-dev.txt": "ruff", "train.py": "import einops"})["packages"] == ["einops"]


def test_a_dockerfiles_system_packages_come_along(repository):
    dockerfile = """
        FROM ubuntu:18.04
        RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get -y install --no-install-recommends \\
            ffmpeg=7:3.4 libgl1-mesa-glx python3.6-dev libcudnn7 $MORE && pip install from-docker
        RUN add-apt-repository ppa:some/one && apt install -y elsewhere
    """
    result = repository({"Dockerfile": dockerfile, "requirements.txt": "from-pip"})
    assert (result["packages"], result["apt"]) == (["from-pip"], ["ffmpeg", "libgl1", "libglib2.0-0"])
    assert all(map(result.says, ["ffmpeg=7:3.4", "python3.6-dev, libcudnn7", "$MORE", "elsewhere"]))


def test_a_broken_dockerfile_does_not_stop_the_requirements(repository):
    result = repository({"Dockerfile": "RUN nothing", "requirements.txt": "from-pip"})
    assert result["packages"] == ["from-pip"]
    assert result.says("the system packages of Dockerfile", "no FROM line")


def test_modules_that_are_listed_as_packages_are_corrected(repository):
    assert repository({"requirements.txt": "sklearn\nPIL\npickle\nos\npytorch"})["packages"] == [
        "scikit-learn",
        "pillow",
    ]


def test_a_package_that_needs_a_system_library_gets_it(repository):
    from_conda = repository({"train.py": "from mpi4py import MPI"})
    assert (from_conda["packages"], from_conda["conda"], from_conda["scripts"]) == ([], ["mpi4py"], ["./train.py"])
    required = repository({"setup.py": "setup(install_requires=['mpi4py'])"})
    assert (required["conda"], required["apt"]) == ([], ["libopenmpi-dev", "openmpi-bin"])


def test_the_requirements_may_lie_in_the_one_folder_with_code(repository):
    files = {"code/requirements.txt": "one==1", "code/train.py": "", "docs/requirements.txt": "sphinx"}
    result = repository(files)
    assert (result["packages"], result["scripts"]) == (["one==1"], ["./code/train.py"])


def test_where_no_file_stands_out_the_imports_decide(repository):
    result = repository({"requirements/a.txt": "one", "requirements/b.txt": "two", "train.py": "import einops"})
    assert result["packages"] == ["einops"]
    assert result.says("not read", "requirements/a.txt, requirements/b.txt")
