"""A profile as one YAML file, which needs no parent and no requirements file, and has no credentials."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

from envbuild.common.files import relative
from envbuild.profile.model import NAME_PATTERN, Profile
from envbuild.project.requirements.model import Requirement, portable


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
        return [requirement.text(folder) for requirement in requirements if not requirement.from_project]

    def locations(listed: Iterable[str]) -> list[str]:
        projects = (*profile.project.indexes, *profile.project.find_links) if profile.project else ()
        return [portable(location, folder) for location in listed if location not in projects]

    fields = {
        "name": profile.name if named and re.fullmatch(NAME_PATTERN, profile.name) else "",
        "from": profile.parent,
        "torch": profile.torch,
        "cuda": profile.cuda,
        "python": profile.python,
        "platform": profile.platform,
        "flavor": "" if profile.flavor == "base" else profile.flavor,
        "os": profile.os,
        "base": profile.base,
        "devel_base": profile.devel_base,
        "compiler": profile.compiler,
        "project": _project(profile),
        "packages": lines(profile.packages),
        "conda": list(profile.conda),
        "constraints": lines(profile.constraints),
        "overrides": lines(profile.overrides),
        "extensions": lines(profile.extensions),
        "build_packages": lines(profile.build_packages),
        "find_links": locations(profile.find_links),
        "indexes": locations(location for location in profile.indexes if location not in profile.extra_indexes),
        "extra_indexes": locations(profile.extra_indexes),
        "pip_options": list(profile.pip_options),
        "apt": list(profile.apt),
        "apt_upgrade": profile.apt_upgrade or None,
        "rdma": profile.rdma,
        "nvidia_apt": profile.nvidia_apt or None,
        "cuda_compat": profile.cuda_compat or None,
        "env": dict(profile.env),
        "public_env": list(profile.public_env),
        "copy": [{relative(source, folder): target} for source, target in profile.copy],
        "ignore": list(profile.ignore),
        "run": list(profile.run),
        "secrets": list(profile.secrets),
        "workdir": profile.workdir,
        "user": profile.user,
        "ports": list(profile.ports),
        "labels": dict(profile.labels),
        "checks": [relative(script, folder) for script in profile.checks],
        "imports": list(profile.imports),
        "skip_imports": list(profile.skip_imports),
        "targets": _without_empty({"gpus": list(profile.gpus), "driver": profile.driver}),
        "image": profile.image,
        "tag_suffix": profile.tag_suffix,
    }
    start = {"entrypoint": profile.entrypoint, "command": profile.command}  # an empty one says something too
    return to_yaml(_without_empty(fields) | {key: list(words) for key, words in start.items() if words is not None})


def _project(profile: Profile) -> str | dict[str, Any]:
    if profile.project is None:
        return ""
    path = relative(profile.project.path, profile.folder)
    chosen = _without_empty({"extras": list(profile.project.extras), "groups": list(profile.project.groups)})
    return {"path": path, **chosen} if chosen else path


def _without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields that say something. False does, as in `compiler: false`."""
    return {key: value for key, value in fields.items() if value or value is False}
