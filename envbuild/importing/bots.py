"""Takes back the pins that a bot has raised. It raises one at a time, and nobody need have installed the result."""

from collections.abc import Mapping
from dataclasses import replace

from envbuild.importing.found import Found
from envbuild.project.requirements.model import Requirement

# The version that each pin had before, by the package's name and the version that a bot gave it.
Raises = Mapping[tuple[str, str], str]


def as_their_authors_had_them(packages: list[Requirement], raises: Raises, found: Found) -> list[Requirement]:
    result = []
    for requirement in packages:
        versions = [requirement.specifier.removeprefix("==")]
        while (earlier := raises.get((requirement.name, versions[-1]))) and earlier not in versions:
            versions.append(earlier)
        if len(versions) > 1:
            found.notes.append(
                f"assumed: {requirement.name}=={versions[-1]}, as the authors had it. A bot raised it to {versions[0]} "
                f"({requirement.place}), and no Python that fits has wheels for all the pins as they stand"
            )
            requirement = replace(requirement, specifier=f"=={versions[-1]}", hashes=())
        result.append(requirement)
    return result
