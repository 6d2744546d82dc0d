"""Running the programs of another platform than the host's, which the kernel hands to qemu."""

import struct
from contextlib import suppress
from pathlib import Path

from envbuild.common.errors import HostError
from envbuild.common.platform import LINUX_ARM64, Platform

_HANDLERS = Path("/proc/sys/fs/binfmt_misc")
_ARM64_EXIT = (0xD2800000, 0xD2800BA8, 0xD4000001)  # mov x0, 0; mov x8, SYS_exit; svc 0
_ADDRESS = 0x400000


def cannot_run(platform: Platform, what: str, where: str, otherwise: str = "") -> HostError:
    """`what` needs to run there, and may be empty. `otherwise` is one more remedy."""
    message = f"{where} has no emulator for {platform}" + (f", and {what} needs one" if what else "")
    fix = f"install qemu-user-static and binfmt-support there, or use a {platform} host"
    return HostError(message, f"{fix}; {otherwise}" if otherwise else fix)


def host_emulates(platform: Platform) -> bool:
    """Whether the kernel has a handler for its programs that also works inside containers, as flag F says."""
    machine = platform.elf_machine.to_bytes(2, "little").hex()
    for path in _HANDLERS.glob("*"):
        with suppress(OSError):
            fields = dict(line.partition(" ")[::2] for line in path.read_text().splitlines())
            if "enabled" in fields and "F" in fields.get("flags:", "") and fields.get("magic", "")[36:40] == machine:
                return True
    return False


def smallest_arm64_program() -> bytes:
    """An ELF file that only exits with status 0. It shows whether an engine can run such files."""
    code = struct.pack("<3I", *_ARM64_EXIT)
    start, size = 64 + 56, 64 + 56 + len(code)
    identity = b"\x7fELF\x02\x01\x01".ljust(16, b"\0")
    header = struct.pack("<HHIQQQI6H", 2, LINUX_ARM64.elf_machine, 1, _ADDRESS + start, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    segment = struct.pack("<II6Q", 1, 5, 0, _ADDRESS, _ADDRESS, size, size, 0x10000)
    return identity + header + segment + code
