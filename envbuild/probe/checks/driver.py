"""The cards that the driver shows, asked of libcuda itself so that its error code survives."""

from __future__ import annotations

import contextlib
import ctypes
import re
import uuid

from ..outcomes import LINK_REMEDY, CheckContext, CheckWarning, Failure, HostFault, Json
from .libraries import loaded

# Error codes of the driver's API.
_STUB, _NO_DEVICE = 34, 100
_ERRORS = {
    _NO_DEVICE: "the driver shows no card; check --gpus and CUDA_VISIBLE_DEVICES",
    101: "CUDA_VISIBLE_DEVICES names a card twice, or one that is not there",
    802: "the system is not ready; start nvidia-fabricmanager on this host",
    803: "this libcuda does not match the kernel's driver; reboot after a driver update, and keep CUDA's compat "
    "folder off the loader path",
    804: "this libcuda is a forward-compatibility one, which this card (GeForce, as a rule) does not support; "
    "build the image without `cuda_compat`, or upgrade the driver",
    999: "the driver is in a bad state; reload the nvidia_uvm module, or reboot",
}
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_NVML_VERSION_BYTES = 80
_KERNEL_MODULE = "/proc/driver/nvidia/version"


def check_driver(context: CheckContext) -> str:
    """The driver starts and shows at least one card. Its cards are added to the facts."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise HostFault(
            "no GPU is visible here (no libcuda.so.1); check that the host has NVIDIA's driver and passes it in "
            "(`envbuild doctor`)"
        ) from error
    library = ", ".join(loaded(re.compile(r"libcuda\.so")))
    code = cuda.cuInit(0)
    if code == _STUB:
        raise Failure(f"{library} is CUDA's stub, not a driver; take it off the loader path")
    if code:
        raise HostFault(f"CUDA error {code} from {library}: {_ERRORS.get(code, 'the driver does not start')}")
    version, count = ctypes.c_int(), ctypes.c_int()
    cuda.cuDriverGetVersion(ctypes.byref(version))
    cuda.cuDeviceGetCount(ctypes.byref(count))
    if not count.value:
        raise HostFault(_ERRORS[_NO_DEVICE])
    context.facts["driver"] = driver_version()
    context.facts["driver_cuda"] = f"{version.value // 1000}.{version.value % 1000 // 10}"
    context.facts["cards"] = [_card(cuda, index) for index in range(count.value)]
    return f"{library} (CUDA {context.facts['driver_cuda']}) shows {count.value} card(s)"


def driver_version() -> str:
    """The version of the host's driver, or "" if nothing tells it.

    libcuda's file name does not: it ends in 1.1 under WSL2, and a forward-compatibility library has its own version.
    """
    with contextlib.suppress(OSError, AttributeError):
        nvml, text = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.create_string_buffer(_NVML_VERSION_BYTES)
        if nvml.nvmlInit_v2() == 0:
            status = nvml.nvmlSystemGetDriverVersion(text, len(text))
            nvml.nvmlShutdown()
            if status == 0:
                return text.value.decode()
    with contextlib.suppress(OSError), open(_KERNEL_MODULE) as stream:  # a container may be given no NVML
        found = re.search(r"\s(\d{3,}(\.\d+)+)\s", stream.readline())
        if found:
            return found.group(1)
    return ""


def check_driver_link(context: CheckContext) -> str:
    """The driver also loads as libcuda.so. cuDNN 8.5 opens it by that name, and Triton links against it."""
    try:
        ctypes.CDLL("libcuda.so")
    except OSError as error:
        context.facts["lacks_driver_link"] = True
        raise CheckWarning(f"cuDNN 8.5 and Triton will fail: {LINK_REMEDY}") from error
    return "libcuda.so is there too"


def _card(cuda: ctypes.CDLL, index: int) -> Json:
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name, bus, identity = (ctypes.create_string_buffer(size) for size in (256, 32, 16))
    cuda.cuDeviceGet(ctypes.byref(device), index)
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceGetPCIBusId(bus, len(bus), device)
    # Only the second version tells the MIG instances of one card apart.
    getattr(cuda, "cuDeviceGetUuid_v2", cuda.cuDeviceGetUuid)(identity, device)
    cuda.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
    cuda.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    kind = "MIG" if b" MIG " in name.value else "GPU"
    return {
        "index": index,
        "name": name.value.decode(),
        "capability": f"{major.value}.{minor.value}",
        "uuid": f"{kind}-{uuid.UUID(bytes=identity.raw)}",
        "pci_bus": bus.value.decode(),
        "validated": False,
    }
