import ctypes

import pytest

from envbuild.probe.checks import driver


@pytest.mark.parametrize(
    ("line", "version"),
    [
        ("NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.104.05  Sat Aug 19 01:15:15 UTC 2023", "535.104.05"),
        ("NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.26  Release Build", "570.26"),
        ("", ""),
    ],
)
def test_without_nvml_the_kernel_module_tells_the_drivers_version(write, monkeypatch, line, version):
    def no_library(name):
        raise OSError(name)

    monkeypatch.setattr(ctypes, "CDLL", no_library)
    monkeypatch.setattr(driver, "_KERNEL_MODULE", str(write("version", f"{line}\nGCC version: 112.3.0 \n")))
    assert driver.driver_version() == version
