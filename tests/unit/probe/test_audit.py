import pytest

from tests.rig.binaries import NUMPY_1, NUMPY_2, binary, binary_for_glibc

A100 = [{"name": "A100", "capability": "8.0"}]


@pytest.fixture
def with_cuda_12(environment):
    libraries = ("libcudart.so.12", "libcublas.so.12", "libnvrtc.so.12", "libcudnn.so.9")
    environment.add("nvidia-cuda-all", {f"nvidia/lib/{name}": binary() for name in libraries}, requested=False)
    return environment


def test_a_missing_library_fails_a_requested_package_and_warns_of_another(environment):
    environment.add_binaries("asked", {"core.so": binary(["libmadeup.so.3"])})
    environment.add_binaries("other", {"core.so": binary(["libmadeup.so.3"])}, requested=False)
    alarms = environment.alarms()
    assert alarms["binaries:asked"].startswith("fail: core.so cannot load: the image has no libmadeup.so.3")
    assert alarms["binaries:other"].startswith("warn")
    assert "`apt: [libmadeup3]`" in alarms["binaries:other"]


@pytest.mark.parametrize(
    "links", [["libnvinfer.so.10", "libcudart.so.11.0"], ["libamdhip64.so.6"], ["libmpi.so.99"], ["libQt5Gui.so.99"]]
)
def test_an_optional_plug_in_is_no_alarm(with_cuda_12, links):
    with_cuda_12.add_binaries("runtime", {"core.so": binary(["libcuda.so.1"]), "plug_in.so": binary(links)})
    assert with_cuda_12.alarms() == {}


def test_qts_own_plug_ins_are_no_alarm(environment):
    binaries = {"libQt5Core.so.5": binary(), "libprinter.so": binary(["libQt5Core.so.5", "libcups.so.99"])}
    environment.add_binaries("toolkit", binaries)
    assert environment.alarms() == {}


def test_a_package_that_is_nothing_but_such_a_binding_needs_its_library(environment):
    environment.add_binaries("binding", {"MPI.so": binary(["libmpi.so.99"])})
    assert environment.alarms()["binaries:binding"].startswith("fail")


def test_a_binary_from_a_newer_system_is_named(environment):
    environment.add_binaries("new", {"core.so": binary_for_glibc("2.99")})
    assert "it needs GLIBC_2.99" in environment.alarms()["binaries:new"]


@pytest.mark.parametrize(
    ("needs", "missing"),
    [
        ({"links": ["libcublas.so.11"]}, "libcublas.so.11"),
        ({"links": ["libcublas.so.12", "libcudnn.so.8"]}, "libcudnn.so.8"),
        ({"texts": ["libcublas.so.13"]}, "libcublas.so.13"),
        ({"texts": ["libcudnn.so.8"]}, "libcudnn.so.8"),
    ],
)
def test_another_major_of_cuda_or_cudnn_is_named(with_cuda_12, needs, missing):
    with_cuda_12.add_binaries("runtime", {"core.so": binary(), "provider.so": binary(**needs)})
    assert with_cuda_12.alarms()["binaries:runtime"].startswith(f"fail: it needs {missing}, but this image has")
    assert with_cuda_12.causes[0]["missing"] == [missing]


def test_a_library_that_torch_does_not_bring_comes_from_nvidias_wheel(with_cuda_12):
    with_cuda_12.add_binaries("runtime", {"provider.so": binary(["libcublas.so.12", "libcurand.so.10"])})
    assert "add `packages: [nvidia-curand-cu12==10.*]`" in with_cuda_12.alarms()["binaries:runtime"]


def test_a_library_that_old_torch_has_renamed_still_counts(environment):
    environment.add_binaries("torch", {"lib/libcudart-80664282.so.10.2": binary(name="libcudart.so.10.2")})
    environment.add_binaries("vision", {"ops.so": binary(["libcudart.so.10.2"])})
    assert environment.alarms() == {}


def test_one_fitting_variant_or_name_is_enough(with_cuda_12):
    variants = {"libq_cuda118.so": binary(["libcudart.so.11.0"]), "libq_cuda121.so": binary(["libcudart.so.12"])}
    with_cuda_12.add_binaries("variants", variants)
    with_cuda_12.add_binaries("tries", {"core.so": binary(texts=["libcublas.so.11", "libcublas.so.12"])})
    assert with_cuda_12.alarms() == {}


@pytest.mark.parametrize(
    ("releases", "is_alarm"), [((122, 123, 124, 125), True), ((120, 121, 122, 123), False), ((120, 124, 128), False)]
)
def test_a_package_with_a_binary_for_each_minor_release_needs_ours(with_cuda_12, releases, is_alarm):
    content = binary(["libcudart.so.12"])
    with_cuda_12.add_binaries("exact", {f"libq_cuda{release}.so": content for release in releases})
    assert ("no libq_cuda121.so for 12.1" in with_cuda_12.judge().get("binaries:exact", "")) == is_alarm


def test_a_library_that_only_a_wheel_holds_must_be_found_by_name(with_cuda_12, monkeypatch):
    with_cuda_12.add_binaries("arrays", {"core.so": binary(texts=["libnvrtc.so.12"], kernels=[80])})
    assert "opens libnvrtc.so.12 by name" in with_cuda_12.alarms()["binaries:arrays"]
    monkeypatch.setenv("LD_LIBRARY_PATH", str(with_cuda_12.site / "nvidia/lib"))
    assert with_cuda_12.alarms() == {}


def test_kernels_must_cover_the_targets(environment):
    environment.add_binaries("narrow", {"core.so": binary(kernels=[90])})
    environment.add_binaries("split", {"ampere.so": binary(kernels=[80]), "hopper.so": binary(kernels=[90])})
    assert environment.alarms() == {}
    alarms = environment.alarms(targets=A100)
    assert list(alarms) == ["binaries:narrow"]
    assert "kernels for 9.0, and none for the target A100" in alarms["binaries:narrow"]


@pytest.mark.parametrize(("numpy", "alarmed"), [("2.1.0", ["binaries:old"]), ("1.26.4", [])])
def test_a_binary_for_numpy_1_needs_numpy_1(environment, numpy, alarmed):
    environment.add("numpy", version=numpy)
    environment.add_binaries("old", {"core.so": binary(texts=NUMPY_1)})
    environment.add_binaries("new", {"core.so": binary(texts=NUMPY_2)})
    environment.add_binaries("rust", {"core.so": binary(texts=["module compiled against ABI version 0x"])})
    assert list(environment.alarms()) == alarmed


def test_a_binary_for_another_torch_is_named(environment):
    def calling(symbol):
        return binary(["libc10.so"], source=f"void {symbol}(); void call() {{ {symbol}(); }}")

    environment.add_binaries("torch", {"lib/libc10.so": binary(source="void _ZN3c104keptEv() {}")})
    environment.add_binaries("fits", {"ops.so": calling("_ZN3c104keptEv")})
    environment.add_binaries("meshes", {"core.so": binary(), "torch_ops.so": calling("_ZN3c104goneEv")})
    environment.add_binaries("stale", {"ops.so": calling("_ZN3c104goneEv")})
    alarms = environment.alarms()
    assert list(alarms) == ["binaries:stale"]
    assert "torch 2.4.1 has no _ZN3c104goneEv" in alarms["binaries:stale"]


@pytest.mark.parametrize(("order", "status"), [((0, 1), "fail"), ((1, 0), "warn")])
def test_a_cpu_twin_that_replaces_a_gpu_packages_binaries_fails_it(environment, order, status):
    twins = [
        ("run-gpu", {"run/__init__.py": "", "run/core.so": binary(texts=["gpu"]), "run/cuda.so": binary(kernels=[80])}),
        ("run", {"run/__init__.py": "", "run/core.so": binary(texts=["cpu"])}),
    ]
    for name, files in (twins[index] for index in order):
        environment.add(name, files, requested=name == "run-gpu")
    line = environment.alarms()["files:run-gpu+run"]
    assert line.startswith(f"{status}: run-gpu 1.0 and run 1.0 both write run/core.so")
    assert """`overrides: ['run ; sys_platform == "never"']`""" in line


def test_shared_files_that_are_the_same_or_no_code_are_no_alarm(environment):
    for name in ("one", "two"):
        namespace = f"# {name}\n__path__ = __import__('pkgutil').extend_path(__path__, __name__)"
        shared = {"same.py": "", "README.md": name, "tests/helper.py": f"# {name}", "space/__init__.py": namespace}
        environment.add(name, {f"{name}.py": "", **shared})
    assert environment.alarms() == {}
    assert "one and two both write README.md" in environment.judge()["files"]


def test_of_variants_for_several_cudas_only_the_nearest_says_what_is_missing(environment):
    ours, older = ["libcudart.so.12", "libcusparse.so.12"], ["libcudart.so.10.2", "libcusparse.so.10"]
    environment.add_binaries("runtime", {"libcudart.so.12": binary([])}, requested=False)
    environment.add_binaries("bits", {"libbits_cuda121.so": binary(ours), "libbits_cuda102.so": binary(older)})
    assert "Fix: add `packages: [nvidia-cusparse-cu12==12.*]`" in environment.alarms()["binaries:bits"]
