"""A profile as one self-contained YAML file, with no credentials."""

import re
from typing import Any

import yaml

from envbuild.common.files import relative
from envbuild.profile.model import Profile, portable


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def to_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)


def dump_profile(profile: Profile, named: bool = True) -> str:
    folder = profile.folder
    fields: dict[str, Any] = {
        "name": profile.name if named and re.fullmatch(r"\w[\w .+-]{0,99}", profile.name) else "",
        "torch": profile.torch,
        "cuda": profile.cuda,
        "python": profile.python,
        "flavor": "" if profile.flavor == "base" else profile.flavor,
        **{key: getattr(profile, key) for key in ("os", "base", "devel_base", "compiler")},
        **{
            key: [requirement.text(folder) for requirement in getattr(profile, key)]
            for key in ("packages", "constraints", "extensions", "build_packages")
        },
        **{key: [portable(place, folder) for place in getattr(profile, key)] for key in ("find_links", "indexes")},
        "apt": list(profile.apt),
        "nvidia_apt": profile.nvidia_apt or None,
        "env": dict(profile.env),
        "copy": [{relative(source, folder): target} for source, target in profile.copy],
        "ignore": list(profile.ignore),
        "run": list(profile.run),
        "checks": [relative(script, folder) for script in profile.checks],
        "targets": {key: value for key, value in (("gpus", list(profile.gpus)), ("driver", profile.driver)) if value},
        "image": profile.image,
        "tag_suffix": profile.tag_suffix,
    }
    return to_yaml({key: value for key, value in fields.items() if value or value is False})
