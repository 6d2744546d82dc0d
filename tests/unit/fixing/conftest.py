"""The real uv locks made-up packages, and the real probe judges them in a folder that stands for the image."""

import sys
import zipfile
from dataclasses import replace

import pytest

from envbuild import load_profiles
from envbuild.building.routes.choice import Routes
from envbuild.lock.inputs import lock_inputs, requested_names
from envbuild.probe.checks.every_package import PackageChecks
from envbuild.probe.outcomes import CheckContext
from envbuild.probe.packages.survey import Survey
from envbuild.resolve.locker import make_lock
from envbuild.session import locking
from envbuild.session.context import Context
from envbuild.validation.report import Check, Report
from tests.unit.lock.samples import GOLDEN
from tests.unit.memory_registry import memory_repository
from tests.unit.resolve.conftest import HEAD as VERSIONS
from tests.unit.resolve.conftest import dated_site, site  # noqa: F401 (fixtures)
from tests.unit.routes.fake import FakeImage, FakeRoute

HEAD = VERSIONS + "as_of: now\n"


class ProbedImage(FakeImage):
    def probe(self, options):
        route = self.route
        route.calls.append("probe")
        locked, folder = route.locked, route.root / self.image.id[-12:]
        for wheel in locked.lock.wheels:
            if not wheel.name.startswith("torch"):
                with zipfile.ZipFile(Context().sources(locked.profile).file_of(wheel)) as archive:
                    archive.extractall(folder)
        requested = requested_names(locked.profile, locked.lock)
        expected = {"packages": {}, "requested": requested, "imports": locked.profile.imports}
        standard = [entry for entry in sys.path if entry.startswith(sys.base_prefix) and "-packages" not in entry]
        checks = []

        def record(name, status, detail, findings=()):
            checks.append(Check(name, status, detail, tuple(findings)))

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "path", [str(folder), *standard])
            patch.setenv("PYTHONPATH", f"{folder}:{locked.profile.folder}")
            for name, value in locked.profile.env.items():
                patch.setenv(name, value)
            PackageChecks(Survey(CheckContext(expected, {"torch": "2.4.1", "cuda": "11.8"})), "", 30, record).run()
        verdict = "failed" if any(check.status == "fail" for check in checks) else "static-only"
        return Report(name=locked.profile.name, image_id=self.image.id, verdict=verdict, checks=tuple(checks))


class ProbedRoute(FakeRoute):
    """`on_build` is called with each profile that is built, and may raise."""

    def __init__(self, root):
        super().__init__(memory_repository("registry.invalid/team/a"))
        self.root = root
        self.on_build = lambda profile: None

    def _made(self, locked):
        self.on_build(locked.profile)
        self.locked = locked
        return ProbedImage(**vars(super()._made(locked)))


@pytest.fixture
def user(dated_site, monkeypatch):  # noqa: F811
    """The site as every context sees it. Python and the base come from the golden lock."""
    monkeypatch.setenv("ENVBUILD_INDEX_URL", dated_site.addresses.index_url)
    monkeypatch.setenv("ENVBUILD_TORCH_INDEX_URL", dated_site.addresses.torch_index_url)
    monkeypatch.setenv("ENVBUILD_CONDA_URL", (dated_site.root / "conda").as_uri())

    def with_golden_python(profile, catalog, sources, lock_base, previous, upgrade, **options):
        if previous is None or previous.inputs["python"] != (profile.python,):
            previous = replace(GOLDEN, inputs=lock_inputs(profile), builds=(), python=f"{profile.python}.9")
            upgrade = ["base", *(package.name for package in previous.packages)]
        return make_lock(profile, catalog, sources, dated_site.lock_base, previous, upgrade, **options)

    def load(text, name="p.yaml"):
        return load_profiles(dated_site.write(name, HEAD + text))[0]

    monkeypatch.setattr(locking, "make_lock", with_golden_python)
    dated_site.route = ProbedRoute(dated_site.root / "images")
    monkeypatch.setattr(Context, "routes", Routes(dated_site.route, None, [dated_site.route]))
    monkeypatch.setattr(Context, "repository", lambda self, reference: dated_site.route.registry)
    dated_site.load = load
    return dated_site
