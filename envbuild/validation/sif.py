"""Validates a SIF: here under Apptainer, or as a job on each of some partitions."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envbuild.common import layout
from envbuild.common.errors import EnvbuildError, HostError
from envbuild.common.files import absolute, display_path
from envbuild.common.progress import Progress
from envbuild.engine.gpus import GpuSelection, nccl_variables
from envbuild.jobs import slurm
from envbuild.jobs.job import Job, job_script
from envbuild.operations.export_sif import SifRecord, find_runtime, identify, runtime_variables
from envbuild.probe.outcomes import last_lines
from envbuild.recipe.metadata import probe_files
from envbuild.settings import Settings
from envbuild.validation.kept import keep_report
from envbuild.validation.report import Report, parse_report

_EITHER_PROBE = f'probe=$1; shift; [ -x {layout.VALIDATOR} ] && exec {layout.VALIDATOR} "$@"; exec sh "$probe" "$@"'


def _probe_command(folder: Path, settings: Settings, gpu: bool) -> list[str]:
    """The image's own probe, or else one that is put in the folder."""
    (folder / "probe").mkdir(parents=True)
    for name, content in probe_files().items():
        (folder / name).write_bytes(content)
    options = [
        "--report",
        str(folder / "report.json"),
        "--timeout",
        str(settings.check_timeout),
        *([] if gpu else ["--no-gpu"]),
    ]
    return ["sh", "-c", _EITHER_PROBE, "sh", str(folder / "probe/launch.sh"), *options]


def _read(folder: Path, log: str, sif: Path, record: SifRecord, settings: Settings, partition: str = "") -> Report:
    if not (folder / "report.json").exists():
        raise HostError(
            f"the probe did not run{f' on {partition}' * bool(partition)}: {last_lines(log)}", "read the message above"
        )
    report = parse_report((folder / "report.json").read_bytes(), "the probe's report")
    image_id = record.image_digest or f"sha256:{record.sif_sha256}"
    report = replace(report, name=record.name, image=display_path(sif), image_id=image_id, partition=partition)
    return keep_report(report, settings.cache_dir)


def validate_sif(sif: Path, settings: Settings, gpus: GpuSelection | None, progress: Progress) -> Report:
    sif = absolute(sif)
    record, runtime = identify(sif, verify=True), find_runtime(settings)
    variables = {"ENV_PYTHONNOUSERSITE": "1", **{f"ENV_{name}": value for name, value in nccl_variables().items()}}
    if gpus and (gpus.devices or gpus.count >= 0):
        variables["ENV_CUDA_VISIBLE_DEVICES"] = ",".join(gpus.devices or map(str, range(gpus.count)))
        variables["ENV_CUDA_DEVICE_ORDER"] = os.environ.get("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    progress.step(f"validating {display_path(sif)}")
    with tempfile.TemporaryDirectory() as name:
        command = [runtime, "--quiet", "exec", *(["--nv"] if gpus else []), "--cleanenv", "--no-eval", "--no-home"]
        command += ["--bind", name, "--pwd", name, str(sif), *_probe_command(Path(name), settings, bool(gpus))]
        done = subprocess.run(
            command, cwd=name, env=runtime_variables(variables), capture_output=True, text=True, errors="replace"
        )
        report = _read(Path(name), done.stdout + done.stderr, sif, record, settings)
    return (
        replace(report, gpus=tuple(replace(card, host_device=gpus.host_name(card.index)) for card in report.gpus))
        if gpus
        else report
    )


def validate_on_slurm(
    sif: Path, partitions: Sequence[str], settings: Settings, gpus: GpuSelection | None, progress: Progress
) -> dict[str, Report | EnvbuildError]:
    """All partitions at once. The jobs work in a folder below the current one, which the nodes must share."""
    sif = absolute(sif)
    record = identify(sif, verify=True)
    results: dict[str, Report | EnvbuildError] = {}
    with tempfile.TemporaryDirectory(prefix=".envbuild-validate-", dir=Path.cwd()) as name:
        folders = {
            partition: Path(name, str(index))
            for index, partition in enumerate(partitions or [settings.cluster.partition])
        }
        submitted = []
        for partition, folder in folders.items():
            command = tuple(_probe_command(folder, settings, bool(gpus)))
            resources = {"time": "30", **({"partition": partition} if partition else {})}
            job = Job(
                command,
                "envbuild-validate",
                gpus=max(gpus.count, 1) if gpus else 0,
                gpu_check=False,
                resources=resources,
            )
            try:
                submitted.append(slurm.submit(job_script(job, sif, record, settings.cluster, folder), folder))
                progress.step(f"waiting for job {submitted[-1]} on {partition or 'the default partition'}")
            except EnvbuildError as error:
                results[partition] = error
        slurm.wait_for(submitted)
        for partition in folders.keys() - results.keys():
            log = "".join(path.read_text(errors="replace") for path in folders[partition].glob("*.out"))
            try:
                results[partition] = _read(
                    folders[partition], log or "the job left no log", sif, record, settings, partition or "default"
                )
            except HostError as error:
                results[partition] = error
    return {partition or "default": results[partition] for partition in folders}
