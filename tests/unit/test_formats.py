"""What users stored with a release opens whole. The samples in tests/data are never rewritten."""

import json

from envbuild import load_profiles
from envbuild.apptainer.record import SifRecord
from envbuild.common import documents
from envbuild.jobs.job import JobRecord
from envbuild.operations.bundle.manifest import BundleManifest
from envbuild.resolver.freshness import current_lock
from envbuild.validation.report import parse_report
from tests.rig.site import ROOT

DATA = ROOT / "tests/data"


def test_format_1_files_open_whole():
    (profile,) = load_profiles(DATA / "golden.yaml")
    stored = {
        "golden.lock": current_lock(profile),
        "report-1.json": parse_report((DATA / "report-1.json").read_text(), "report"),
    }
    for name, kind in (("job-1.json", JobRecord), ("sif-1.json", SifRecord), ("bundle-1.json", BundleManifest)):
        stored[name] = documents.load(kind, (DATA / name).read_text(), name, "")
    for name, document in stored.items():
        assert json.loads((DATA / name).read_text()).items() <= json.loads(documents.dump(document)).items()
