import pytest

from envbuild.plan.project import list_folder
from envbuild.project.folders.listing import Purpose


@pytest.fixture
def listing(tmp_path, profile_with):
    def listing(folder=".", text="", purpose=Purpose.COPY):
        return list_folder(tmp_path / folder, purpose, profile_with(text), tmp_path / "store")

    return listing


def files(listing):
    return [name for name, local in listing.files.items() if not local.path.is_dir()]
