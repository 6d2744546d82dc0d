"""What the markers of requirements see inside an image."""

from collections.abc import Iterable

from envbuild.common.versions import major_minor


def image_environment(python: str, machine: str) -> dict[str, str]:
    return {
        "implementation_name": "cpython",
        "implementation_version": python,
        "os_name": "posix",
        "platform_machine": machine,
        "platform_python_implementation": "CPython",
        "platform_release": "",
        "platform_system": "Linux",
        "platform_version": "",
        "python_full_version": python,
        "python_version": major_minor(python),
        "sys_platform": "linux",
    }


def holds(marker: str, python: str, machine: str, extras: Iterable[str] = ()) -> bool:
    """Whether the marker holds in an image with this Python, with no extra or with one of these."""
    if not marker:
        return True
    from packaging.markers import Marker  # slow to import, and most profiles have no marker

    environment = image_environment(python, machine)
    return any(Marker(marker).evaluate(environment | {"extra": extra}) for extra in ("", *extras))


def may_hold(marker: str, machine: str) -> bool:
    """Whether the marker holds in an image with some Python. One that cannot be judged is taken to."""
    try:
        return any(holds(marker, f"3.{minor}.0", machine) for minor in range(7, 20))
    except (ValueError, KeyError):
        return True
