"""Reads the default environment of a pixi.toml, or of a pyproject.toml's [tool.pixi]."""

from envbuild.common.tomltext import Table
from envbuild.common.versions import cuda_named_in, major_minor
from envbuild.common.yamltext import Node
from envbuild.importing.conda import read_conda_lines
from envbuild.importing.found import Found
from envbuild.project.requirements.requirements_file import read_lines
from envbuild.project.uv import url_of_source


def read_pixi(pixi: Table, found: Found) -> None:
    features = _default_features(pixi)
    parts = [pixi, *(pixi.table("feature", name) for name in features)]
    targets = ("unix", "linux", found.platform.conda_folder)
    parts += [part.table("target", target) for part in list(parts) for target in targets]
    # A later table replaces what an earlier one says of a package.
    conda: dict[str, Node] = {}
    pip: dict[str, Node] = {}
    options = []
    for part in parts:
        for name in part.table("dependencies").values:
            conda[name] = _conda_line(part.table("dependencies"), name)
        for name in part.table("pypi-dependencies").values:
            pip[name] = _pip_line(part.table("pypi-dependencies"), name, found)
        options += _pip_options(part.table("pypi-options"))
    if not conda and not pip:
        pixi.refuse("dependencies", "a table with some packages")
    read_conda_lines(conda.values(), found)
    found.add_file(read_lines([*options, *pip.values()], lenient=True))
    for part in parts:
        cuda = str(part.table("system-requirements").values.get("cuda", ""))
        if "." in cuda:
            found.hint("cuda", major_minor(cuda), part.node(cuda).place)
    if others := [name for name in pixi.table("feature").values if name not in features]:
        found.notes.append(f"not carried over: the features {', '.join(others)}, which are not in the default one")


def _default_features(pixi: Table) -> list[str]:
    """Those of the default environment; and, if that has no torch, the first that has one for CUDA."""
    environments = pixi.table("environments")
    is_table = isinstance(environments.values.get("default"), dict)
    chosen = environments.table("default").texts("features") if is_table else environments.texts("default")

    def has_torch(part: Table) -> bool:
        names = {*part.table("dependencies").values, *part.table("pypi-dependencies").values}
        return not names.isdisjoint(("torch", "pytorch", "pytorch-gpu"))

    if any(map(has_torch, [pixi, *(pixi.table("feature", name) for name in chosen)])):
        return chosen
    with_torch = [name for name in pixi.table("feature").values if has_torch(pixi.table("feature", name))]
    return [*chosen, *[name for name in with_torch if "cpu" not in name][:1]]


def _conda_line(dependencies: Table, name: str) -> Node:
    if isinstance(dependencies.values[name], dict):
        wanted = dependencies.table(name)
        version, build = wanted.text("version") or "*", wanted.text("build")
    else:
        version, build = dependencies.text(name), ""
    return dependencies.node(version).with_value(f"{name} {version} {build}".strip())


def _pip_line(dependencies: Table, name: str, found: Found) -> Node:
    if not isinstance(dependencies.values[name], dict):
        version = dependencies.text(name)
        return dependencies.node(version).with_value(name + version.removeprefix("*"))
    wanted = dependencies.table(name)
    line = name + (f"[{','.join(wanted.texts('extras'))}]" if wanted.texts("extras") else "")
    location = wanted.text("path") or url_of_source(wanted)
    line += f" @ {location}" if location else wanted.text("version").removeprefix("*")
    node = dependencies.node(location or wanted.text("version"))
    if cuda := cuda_named_in(wanted.text("index")):
        found.state("cuda", cuda, f"the index {wanted.text('index')}")
    elif "index" in wanted:
        found.indexes.append(wanted.text("index"))
    return node.with_value(f"-e {line}" if wanted.values.get("editable") else line)


def _pip_options(options: Table) -> list[Node]:
    flags = [("--extra-index-url", url) for url in options.texts("extra-index-urls")]
    flags += [("--find-links", page.text("url") or page.text("path")) for page in options.tables("find-links")]
    if "index-url" in options:
        flags.append(("--index-url", options.text("index-url")))
    return [options.node(location).with_value(f"{flag} {location}") for flag, location in flags]
