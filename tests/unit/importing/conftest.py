from dataclasses import dataclass

import pytest
import yaml

from envbuild import load_profiles
from envbuild.catalog import load_catalog
from envbuild.importing.importer import import_profile
from envbuild.profile.model import Profile
from envbuild.profile.writer import dump_profile


@dataclass
class Imported:
    """The profile as it is written, and the notes."""

    keys: dict
    notes: list

    def __getitem__(self, key):
        return self.keys.get(key, [])

    def says(self, *parts):
        return any(all(part in note for part in parts) for note in self.notes)


@pytest.fixture
def repository(write, tmp_path):
    """Write some files, and import their folder. The profile must load again."""

    def repository(files, source=".", **options):
        for name, text in files.items():
            write(name, text)
        wishes = Profile(tmp_path / "p.yaml", "p", torch="", cuda="", python="")
        profile, notes = import_profile(tmp_path / source, wishes, load_catalog(), **options)
        text = dump_profile(profile, named=False)
        load_profiles(write("p.yaml", text))
        return Imported(yaml.load(text, yaml.BaseLoader), notes)

    return repository
