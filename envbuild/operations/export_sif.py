"""SIF files, and the record beside each that says which image it is. Building twice gives two different files."""

import os
import re
import shutil
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from envbuild.common import documents, layout
from envbuild.common.errors import EnvbuildError, HostError, InputError
from envbuild.common.files import display_path, read_document, replacing, sha256_of, write_text
from envbuild.common.progress import Progress
from envbuild.engine.client import Engine, Image, connect
from envbuild.engine.oci_layout import save_as_layout
from envbuild.oci.registry import find_login
from envbuild.operations.known_failures import failure_of, published_places, warn_of_failure
from envbuild.operations.push import find_published
from envbuild.operations.render import locked_recipe
from envbuild.operations.targets import find_image, moved_to
from envbuild.probe.outcomes import last_lines
from envbuild.profile.model import Profile
from envbuild.publish.evidence import PublishedImage
from envbuild.settings import Settings
from envbuild.store.workspace import scratch_folder
from envbuild.validation.kept import kept_reports


@dataclass(frozen=True)
class SifRecord:
    """`image_digest` is the registry's if the SIF came from there (`reference`), and else the engine's image ID."""

    name: str
    sif_sha256: str
    image_digest: str = ""
    reference: str = ""
    lock_hash: str = ""
    torch: str = ""
    format: int = field(default=1)
    # How the image had failed validation when it was exported, if it had.
    failure: str = field(default="", metadata=documents.OPTIONAL)


def record_path(sif: Path) -> Path:
    return sif.with_name(sif.name + ".json")


def identify(sif: Path, verify: bool) -> SifRecord:
    """A SIF that envbuild did not export is known by its hash alone."""
    if not sif.is_file():
        raise InputError(f"{display_path(sif)} does not exist", "make it with `envbuild export sif`")
    if not record_path(sif).exists():
        return SifRecord(sif.stem, sha256_of(sif))
    record = documents.load(
        SifRecord, read_document(record_path(sif)), display_path(record_path(sif)), "export the SIF again"
    )
    if verify and sha256_of(sif) != record.sif_sha256:
        raise InputError(
            f"{display_path(sif)} is not the file that {record_path(sif).name} describes", "copy or export it again"
        )
    return record


def warn_if_failed(record: SifRecord, settings: Settings, progress: Progress) -> None:
    image_id = record.image_digest or f"sha256:{record.sif_sha256}"
    failure = failure_of(image_id, filter(None, [record.reference]), settings)
    was_retested = any(report.retests for report in kept_reports(image_id, settings.cache_dir))
    warn_of_failure(record.name, failure or ("" if was_retested else record.failure), progress)


def find_runtime(settings: Settings) -> str:
    names = [settings.cluster.runtime] if settings.cluster.runtime else ["apptainer", "singularity"]
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    raise HostError(f"{' or '.join(names)} is not installed here", "load its module, or install Apptainer")


def runtime_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """This process's environment with these variables under both runtimes' prefixes, and nothing else passed in."""
    env = {name: value for name, value in os.environ.items() if not re.match("(APPTAINER|SINGULARITY)ENV_", name)}
    return env | {prefix + name: value for prefix in ("APPTAINER", "SINGULARITY") for name, value in variables.items()}


def export_sif(target: Profile | str, output: Path, settings: Settings, progress: Progress) -> SifRecord:
    runtime = find_runtime(settings)
    source = _source(target, settings, progress)
    with scratch_folder(settings.cache_dir) as folder, replacing(output) as scratch:
        variables = {} if "APPTAINER_TMPDIR" in os.environ else {"_TMPDIR": str(folder)}
        if isinstance(source, PublishedImage):
            labels, digest, reference = source.labels, source.manifest.digest, str(source.reference)
            failure = failure_of(digest, [reference], settings)
            login = find_login(source.reference.registry)
            variables |= {f"_DOCKER_{key.upper()}": login[key] for key in ("username", "password") if key in login}
            arguments = [*["--no-https"] * source.repository.is_plain_http, str(scratch), f"docker://{reference}"]
        else:
            engine, image = source
            labels, digest, reference = image.labels, image.id, ""
            failure = failure_of(image.id, published_places(image), settings)
            # Through a folder: the runtime's own Docker client knows no contexts, and only some engine versions.
            progress.step("reading the image from the engine")
            save_as_layout(engine, image.id, folder / "image")
            arguments = [str(scratch), "oci:image"]
        name = labels.get(layout.LABEL_NAME, output.stem)
        warn_of_failure(name, failure, progress)
        progress.step(f"building {display_path(output)}")
        _run([runtime, "build", "--disable-cache", *arguments], folder, runtime_variables(variables))
        record = SifRecord(
            name=name,
            sif_sha256=sha256_of(scratch),
            image_digest=digest,
            reference=reference,
            lock_hash=labels.get(layout.LABEL_LOCK_HASH, ""),
            torch=labels.get(layout.LABEL_TAG, "").partition("-")[0],
            failure=failure,
        )
    write_text(record_path(output), documents.dump(record))
    return record


def _run(command: list[str], folder: Path, env: dict[str, str]) -> None:
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=folder, env=env, start_new_session=True, **options) as process:  # type: ignore[call-overload]
        try:
            output = process.communicate()[0].decode(errors="replace")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if "no space left" in output.lower():
        raise HostError("the disk is full", "set APPTAINER_TMPDIR to a disk with three times the image's size free")
    if process.returncode:
        raise EnvbuildError(f"{Path(command[0]).name} build failed: {last_lines(output)}", "read its message above")


def _source(target: Profile | str, settings: Settings, progress: Progress) -> PublishedImage | tuple[Engine, Image]:
    """The engine if it has the image, and else the registry. A digest always means the registry."""
    if isinstance(target, str) and "@" in target:
        return PublishedImage.find(target, settings)
    try:
        engine = connect(settings)
        image = find_image(target, engine, progress, pull=False)[0]
        if isinstance(target, str) and (moved := moved_to(target, image, settings, progress)):
            return PublishedImage.find(str(moved), settings)
        return engine, image
    except (HostError, InputError):
        if isinstance(target, str):
            return PublishedImage.find(target, settings)
        if target.image and (published := find_published(locked_recipe(target, settings, progress), None)):
            return published
        raise


def sif_of(profile: Profile, settings: Settings, progress: Progress) -> Path:
    """Beside the profile, which is on storage that the nodes share. Exported once for each input hash."""
    path = profile.folder / f"{profile.name}-{locked_recipe(profile, settings, progress).hash('image')[:12]}.sif"
    if not (path.exists() and record_path(path).exists()):
        export_sif(profile, path, settings, progress)
    return path
