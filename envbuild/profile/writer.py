"""A profile as one self-contained YAML file, with no credentials."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

from envbuild.common.files import relative
from envbuild.profile.model import NAME_PATTERN, Profile, Requirement, portable


class _Dumper(yaml.SafeDumper):
    """Indents a list below its key, as people write it."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


def to_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)


def dump_profile(profile: Profile, named: bool = True) -> str:
    """The profile as YAML, without the keys that have their default. If not `named`, it has no `name` key."""
    folder = profile.folder

    def lines(requirements: Iterable[Requirement]) -> list[str]:
        return [requirement.text(folder) for requirement in requirements]

    fields = {
        "name": profile.name if named and re.fullmatch(NAME_PATTERN, profile.name) else "",
        "from": profile.parent,
        "torch": profile.torch,
        "cuda": profile.cuda,
        "python": profile.python,
        "flavor": "" if profile.flavor == "base" else profile.flavor,
        "os": profile.os,
        "base": profile.base,
        "devel_base": profile.devel_base,
        "compiler": profile.compiler,
        "packages": lines(profile.packages),
        "constraints": lines(profile.constraints),
        "overrides": lines(profile.overrides),
        "extensions": lines(profile.extensions),
        "build_packages": lines(profile.build_packages),
        "find_links": [portable(location, folder) for location in profile.find_links],
        "indexes": [portable(location, folder) for location in profile.indexes],
        "apt": list(profile.apt),
        "nvidia_apt": profile.nvidia_apt or None,
        "env": dict(profile.env),
        "copy": [{relative(source, folder): target} for source, target in profile.copy],
        "ignore": list(profile.ignore),
        "run": list(profile.run),
        "checks": [relative(script, folder) for script in profile.checks],
        "imports": list(profile.imports),
        "skip_imports": list(profile.skip_imports),
        "targets": _without_empty({"gpus": list(profile.gpus), "driver": profile.driver}),
        "image": profile.image,
        "tag_suffix": profile.tag_suffix,
    }
    return to_yaml(_without_empty(fields))


def _without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields that say something. False does, as in `compiler: false`."""
    return {key: value for key, value in fields.items() if value or value is False}
