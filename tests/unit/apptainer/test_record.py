import pytest

from envbuild import HostError, InputError
from envbuild.apptainer.record import SifRecord, read_record
from envbuild.apptainer.runtime import find_runtime, runtime_environment
from envbuild.common import documents
from envbuild.common.files import sha256_of


def test_a_sif_with_no_record_is_known_by_its_hash(write):
    sif = write("a.sif", "image")
    assert read_record(sif, verify=True).image_id == f"sha256:{sha256_of(sif)}"


def test_a_record_of_another_file_is_refused(write):
    write("a.sif.json", documents.dump(SifRecord("a", "0" * 64)))
    with pytest.raises(InputError, match="is not the file"):
        read_record(write("a.sif", "image"), verify=True)


def test_only_our_variables_reach_the_container(monkeypatch):
    monkeypatch.setenv("APPTAINERENV_THEIRS", "1")
    passed = {name for name in runtime_environment(inside={"OURS": "1"}) if name.endswith(("_OURS", "_THEIRS"))}
    assert passed == {"APPTAINERENV_OURS", "SINGULARITYENV_OURS"}


def test_a_missing_runtime_is_the_hosts_fault():
    with pytest.raises(HostError, match="no-such-runtime is not installed"):
        find_runtime("no-such-runtime")
