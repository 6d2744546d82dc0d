from envbuild.plan.project import list_folder
from envbuild.project.folders.listing import Purpose, Remark

OF_THE_PACKAGE = [
    *("README.md", "VERSION", "assets/logo.png", "csrc/op.cu", "csrc/table.bin", "lab/__init__.py", "lab/vocab.json"),
    *("notice.dat", "setup.py", "tools/train.py"),
]
RESULTS = ["checkpoint.pt", "data/0.jpg", "log.txt", "tools/log.txt", "wandb/run-1/code/train.py"]


def files_of(profile, tmp_path):
    listing = list_folder(tmp_path, Purpose.PACKAGE, profile, tmp_path / "cache")
    return [name for name, local in listing.files.items() if local.path.is_file()], listing.remarks


def test_a_part_of_the_package_goes_in_although_it_is_named_like_results_or_has_no_init(profile_with, write, tmp_path):
    parts = ["lab/__init__.py", "lab/output/page.html", "space/configs/big.yaml", "space/runs/sweep.py", "setup.py"]
    for name in (*parts, "outputs/monday/code/train.py", "space/model.pt"):
        write(name)
    write("setup.py", "setup(packages=find_namespace_packages(), package_data={'': ['*.yaml']})")
    assert set(files_of(profile_with("packages: [-e .]"), tmp_path)[0]) == set(parts)


def test_results_stay_out_of_an_editable_package_and_are_named(profile_with, write, tmp_path):
    for name in (*OF_THE_PACKAGE, *RESULTS):
        write(name)
    write("setup.py", "setup(data_files=[('share', ['assets/logo.png', 'notice.dat'])])")
    files, remarks = files_of(profile_with("packages: [-e .]"), tmp_path)
    assert files == OF_THE_PACKAGE
    assert remarks[Remark.NOT_OF_THE_PACKAGE] == ["checkpoint.pt", "data", "log.txt", "tools/log.txt", "wandb"]
    assert "data/0.jpg" in files_of(profile_with("packages: [-e .]\nignore: ['!data']"), tmp_path)[0]
    assert set(files_of(profile_with("packages: [.]"), tmp_path)[0]) == {*OF_THE_PACKAGE, *RESULTS}
