"""What PDM's tables add to a project: its sources, and its changes to other packages' requirements."""

import re

from envbuild.common.errors import InputError
from envbuild.common.files import display_path
from envbuild.common.tomltext import Table
from envbuild.common.urls import is_pypi, is_url
from envbuild.project.declared import PROJECT_ROOT, Declared, IndexRule, left_out
from envbuild.project.requirements.parsing import parse_location, parse_requirement


def add_pdm_tables(toml: Table, declared: Declared, *, has_lock: bool) -> None:
    pdm = toml.table("tool", "pdm")
    resolution = pdm.table("resolution")
    _add_sources(pdm, declared, in_order=bool(resolution.values.get("respect-source-order")), has_lock=has_lock)
    overrides = resolution.table("overrides")
    for name in overrides.values:
        wanted = overrides.text(name)
        joint = " @ " if is_url(wanted) else "==" if re.match(r"\d", wanted) else ""
        declared.overrides.append(parse_requirement(overrides.node(wanted).with_value(name + joint + wanted)))
    declared.overrides += map(left_out, resolution.nodes("excludes"))


def _add_sources(pdm: Table, declared: Declared, *, in_order: bool, has_lock: bool) -> None:
    """A source with the name `pypi` takes PyPI's place. With none, PyPI is the first."""
    sources = pdm.tables("source")
    is_after_pypi = not any(source.text("name") == "pypi" for source in sources)
    for source in sources:
        name, url = source.text("name"), source.text("url")
        location = parse_location(source.node(url.replace(PROJECT_ROOT, "."))) if url else ""
        if is_pypi(location) or (name == "pypi" and not location):
            location, is_after_pypi = "", True
        elif not location:
            if has_lock:  # its hashes keep a stranger's package out
                continue
            fix = "add its `url`; or run `pdm lock`, and list that index under `indexes`"
            raise InputError(f"the source {name} in {display_path(pdm.path)} has no address", fix)
        elif source.text("type") == "find_links":
            declared.find_links.append(location)
            continue
        else:
            declared.indexes.append(location)
            if name == "pypi":
                declared.main_index = location
            if not in_order:
                declared.extra_indexes.append(location)
            elif is_after_pypi:
                declared.late_indexes.append(location)
        rule = IndexRule(location, tuple(source.texts("include_packages")), tuple(source.texts("exclude_packages")))
        if rule.only_here or rule.never_here:
            declared.index_rules.append(rule)
