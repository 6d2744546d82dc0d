"""The pins of the project's own lock. They are kept wherever they fit, and each that is not is named."""

from collections.abc import Iterable

from packaging.version import InvalidVersion, Version

from envbuild.common.files import display_path
from envbuild.common.progress import Progress
from envbuild.lock.model import Package, SourceKind
from envbuild.plan.model import Plan
from envbuild.profile.projects.key import follows_the_profile
from envbuild.profile.projects.locks import LockedPin, read_pins
from envbuild.resolver.selection import WheelPlatform

_NAMES_SHOWN = 12


class ProjectPins:
    """With no project, or one with no lock, it holds nothing."""

    def __init__(self, plan: Plan, platform: WheelPlatform) -> None:
        self.plan = plan
        self.platform = platform
        self.project = project = plan.profile.project
        self.pins: dict[str, LockedPin] = {}
        if project and project.lock_file:
            for pin in read_pins(project.lock_file, project.path, project.extras, project.groups):
                if pin.applies(platform.python, platform.machine, project.extras, project.groups):
                    self.pins[pin.name] = pin

    @property
    def versions(self) -> dict[str, str]:
        """The versions for uv to prefer."""
        from_indexes = [pin for pin in self.pins.values() if pin.version and not pin.location]
        return {pin.name: pin.version for pin in from_indexes if not follows_the_profile(pin.name)}

    def as_locked(self, name: str) -> Package | None:
        """The pin as if an earlier lock had it, which keeps a direct package at its version or its commit."""
        pin = self.pins.get(name)
        if pin is None or not (pin.commit or name in self.versions):
            return None
        return Package(name, pin.version or "0", "source.tar", 0, "", SourceKind.PYPI, commit=pin.commit)

    def tell(self, packages: Iterable[Package], progress: Progress) -> None:
        """Say where the image differs from the project."""
        if self.project is None:
            return
        held = {package.name: package for package in packages}
        if not self.project.is_package:
            progress.step("the project is no package to install, so the image gets its dependencies alone")
        self._tell_of_libraries(held, progress)
        if self.project.lock_file is None:
            return
        lock_file = display_path(self.project.lock_file)
        compared = [name for name, pin in self.pins.items() if name in held and pin.version and not pin.location]
        different = [name for name in compared if not self._is_kept(self.pins[name], held[name])]
        progress.step(f"kept {len(compared) - len(different)} pins of {lock_file}")
        of_torch = [name for name in different if follows_the_profile(name)]
        of_torch.sort(key=lambda name: not name.startswith("torch"))
        others = [name for name in different if name not in of_torch]
        if of_torch:
            changes = self._changes(of_torch, held)
            progress.warn(f"torch and its CUDA libraries follow the profile, and not {lock_file}: {changes}")
        if others:
            changes = self._changes(others, held)
            progress.warn(f"these pins of {lock_file} do not fit the profile, its torch or its system: {changes}")
        asked = {entry.name for entry in self.project.packages if entry.name in held}
        if unpinned := sorted(asked - set(self.pins)):
            progress.warn(f"{lock_file} has no pin of {_first_few(unpinned)}\n  fix: bring that lock up to date")

    def _tell_of_libraries(self, held: dict[str, Package], progress: Progress) -> None:
        """`check` has judged torch and its companions. Which libraries come with them is known only now."""
        assert self.project
        unmet = []
        for entry in self.project.set_aside:
            if entry.name.startswith("torch") or not self.platform.satisfies(entry.marker):
                continue
            if entry.name not in held:
                unmet.append(f"{entry.name} (left out)")
            elif not entry.admits(held[entry.name].version):
                unmet.append(f"{entry.name}{entry.specifier} (it has {held[entry.name].version})")
        if unmet:
            progress.warn(f"the image has the libraries of its own torch, and not the project's {_first_few(unmet)}")

    def _is_kept(self, pin: LockedPin, package: Package) -> bool:
        try:
            pinned, locked = Version(pin.version), Version(package.version)
        except InvalidVersion:
            return False
        if not pin.name.startswith("torch") or not follows_the_profile(pin.name):
            return pinned == locked
        # PyPI's wheel has no +cu121 in its version, and is the same build.
        return pinned.public == locked.public and pinned.local in (None, self.plan.build.variant)

    def _changes(self, names: list[str], held: dict[str, Package]) -> str:
        return _first_few([f"{name} {self.pins[name].version} -> {held[name].version}" for name in names])


def _first_few(items: list[str]) -> str:
    more = f" and {len(items) - _NAMES_SHOWN} more" if len(items) > _NAMES_SHOWN else ""
    return ", ".join(items[:_NAMES_SHOWN]) + more
