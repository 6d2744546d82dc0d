"""A site whose indexes are folders of made-up wheels, so that the real uv resolves with no network."""

import json
from dataclasses import replace
from urllib.parse import quote

import pytest

from envbuild import load_profiles
from envbuild.catalog import load_catalog
from envbuild.common.files import sha256_of
from envbuild.common.progress import SILENT
from envbuild.lock.inputs import lock_inputs
from envbuild.resolver import locker
from envbuild.settings.parts import Indexes, Network
from envbuild.sources.indexes import Sources
from envbuild.store.downloads import Store
from envbuild.store.net import Http
from tests.rig import packages
from tests.unit.lock.samples import GOLDEN

HEAD = "torch: 2.4.1\ncuda: 11.8\npython: 3.11\n"


class Index:
    def __init__(self, folder):
        self.folder = folder
        self.url = folder.as_uri()

    def add(self, name, version="1.0", requires=(), **options):
        wheel = packages.wheel(self.folder / name, name, version, requires, **options)
        self.list_files(name)
        return wheel

    def list_files(self, name):
        files = sorted(path for path in (self.folder / name).iterdir() if path.suffix != ".html")
        links = [f'<a href="{quote(path.name)}#sha256={sha256_of(path)}">{path.name}</a>' for path in files]
        (self.folder / name / "index.html").write_text("\n".join(links))


class Site:
    """`public` is the default index, and `private` one that nothing names yet."""

    def __init__(self, root, write):
        self.root = root
        self.write = write
        self.public = Index(root / "public")
        self.private = Index(root / "private")
        self.torch = Index(root / "whl/cu118")
        self.addresses = Indexes(self.public.url, (root / "whl").as_uri(), (root / "conda").as_uri())
        self.bases_asked = []
        for name in ("numpy", "pip", "setuptools", "wheel", "packaging", "ninja", "psutil"):
            self.public.add(name)
        self.torch.add("torch", "2.4.1+cu118")

    def configure(self, **addresses):
        self.addresses = replace(self.addresses, **addresses)

    def project(self, folder, name, dependencies=(), more=""):
        head = f'[project]\nname = "{name}"\nversion = "1.0"\ndependencies = {json.dumps(list(dependencies))}\n'
        return self.write(f"{folder}/pyproject.toml", head + more).parent

    def profile(self, text=""):
        (profile,) = load_profiles(self.write("p.yaml", HEAD + text))
        return profile

    def sources(self, profile):
        return Sources(profile, self.addresses, Store(self.root / "cache", Http(Network()), SILENT))

    def lock(self, text="", previous=None, upgrade=()):
        profile = self.profile(text)
        if previous is None:  # one that gives Python, and no packages
            previous = replace(GOLDEN, inputs=lock_inputs(profile), builds=())
            upgrade = ["base", *(package.name for package in previous.packages)]
        return locker.make_lock(profile, load_catalog(), self.sources(profile), self._lock_base, previous, upgrade)

    def locked(self, text="", previous=None, upgrade=()):
        """Each package's version and source, by name."""
        lock = self.lock(text, previous, upgrade)
        return {package.name: (package.version, package.source) for package in lock.packages}

    def _lock_base(self, name, glibc, *, custom):
        self.bases_asked.append((name, custom))
        return replace(GOLDEN.base, name=name)


@pytest.fixture
def site(tmp_path, write):
    return Site(tmp_path, write)
