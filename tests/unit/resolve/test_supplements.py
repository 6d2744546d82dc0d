"""What a lock holds beside what the profile names, and in place of it."""

import shutil
from dataclasses import replace

import pytest

from envbuild.lock.inputs import requested_names
from envbuild.lock.model import hash_of_names
from envbuild.resolve.freshness import faults


def versions(lock):
    return {package.name: package.version for package in lock.packages}


@pytest.fixture
def audio(site):
    site.torch.add("torchaudio", "2.4.1+cu118", ["torch==2.4.1"])
    site.public.add("torchaudio", "2.4.1")
    site.public.add("voice", requires=["torchaudio"])
    site.public.add("soundfile", "0.13", ["cffi"])
    return site


@pytest.fixture
def opencv(site):
    for name in ("opencv-python", "opencv-python-headless"):
        for version in ("4.8", "4.9"):
            site.public.add(name, version, ["numpy"])
    site.public.add("vision", requires=["opencv-python"])
    return site


@pytest.mark.parametrize(
    ("text", "has_it"), [("", True), ("compiler: false", False), ("overrides: ['ninja ; python_version<\"3\"']", False)]
)
def test_the_compiler_brings_ninja(site, text, has_it):
    lock = site.lock(text)
    assert ("ninja" in versions(lock), lock.not_offered) == (has_it, ())


@pytest.mark.parametrize("asked", ["torchaudio", "voice"])
def test_torchaudio_gets_a_back_end(audio, asked):
    audio.public.add("cffi")
    assert {"soundfile", "cffi"} <= set(audio.locked(f"packages: [{asked}]"))
    assert "soundfile" not in audio.locked()


def test_an_index_that_lacks_a_supplement_or_its_needs_still_gives_a_lock(audio):
    assert audio.lock("packages: [torchaudio]").not_offered == ("soundfile",)
    shutil.rmtree(audio.public.folder / "ninja")
    assert audio.lock().not_offered == ("ninja",)
    assert any(step.startswith("going without ninja") for step in audio.told.steps)
    assert audio.told.warnings == []


def test_a_lock_from_before_supplements_is_fresh(site):
    lock = site.lock()
    wheels = tuple(wheel for wheel in lock.wheels if wheel.name != "ninja")
    assert list(faults(replace(lock, wheels=wheels, names_hash=hash_of_names(wheels)), site.profile())) == []


@pytest.mark.parametrize(
    ("packages", "version", "is_requested"),
    [
        ("opencv-python==4.8", "4.8", True),
        ("vision", "4.9", False),
        ("vision, opencv-python-headless<4.9", "4.8", True),
    ],
)
def test_the_headless_twin_takes_the_place_of_opencv(opencv, packages, version, is_requested):
    text = f"packages: [{packages}]"
    lock = opencv.lock(text)
    assert {name: found for name, found in versions(lock).items() if "opencv" in name} == {
        "opencv-python-headless": version
    }
    assert list(faults(lock, opencv.profile(text))) == []
    assert ("opencv-python-headless" in requested_names(opencv.profile(text), lock)) == is_requested
    assert not any("opencv-python" in package.needed_by for package in lock.packages)


def test_the_twin_keeps_its_pin_until_the_profile_brings_a_desktop(opencv):
    text = "packages: [opencv-python]\n"
    first = opencv.lock("packages: [opencv-python==4.8]")
    second = opencv.lock(text, first)
    assert versions(second) == versions(first)
    assert list(faults(second, opencv.profile(text + "apt: [libgl1]")))
    desktop = opencv.lock(text + "apt: [libgl1]", second)
    assert [wheel.filename for wheel in desktop.wheels if "opencv" in wheel.name] == [
        "opencv_python-4.8-py3-none-any.whl"
    ]
    assert "opencv-python" in versions(opencv.lock(text, desktop)), "what a lock has stays"


def test_opencv_stays_if_the_index_has_no_twin_of_that_release(opencv):
    opencv.public.add("opencv-python", "5.0")
    assert "opencv-python" in opencv.locked("packages: [opencv-python]")
