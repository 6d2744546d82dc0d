"""Runs the probe in an image, through the engine."""

from dataclasses import replace
from typing import Any

from envbuild.common import layout
from envbuild.common.errors import HostError, InputError
from envbuild.common.progress import Progress
from envbuild.engine.client import Engine, Image, out_of_space
from envbuild.engine.containers import StartFailed, container
from envbuild.engine.gpus import PODMAN_STEPS, GpuSelection, explain_refusal, nccl_variables, security_options
from envbuild.probe.outcomes import last_lines
from envbuild.recipe.metadata import probe_files
from envbuild.validation.kept import keep_report
from envbuild.validation.report import Report, parse_report, probe_failure

# A volume, since the root is read-only and a tmpfs is gone when the container stops.
_EXCHANGE = "/envbuild-exchange"
_REPORT = f"{_EXCHANGE}/out/report.json"
# The probe limits each check itself. This only bounds a probe that is itself stuck.
_TIMEOUTS_IN_ALL = 12


def validate_image(
    engine: Engine, image: Image, shown_as: str, gpus: GpuSelection | None, progress: Progress
) -> Report:
    if image.architecture != "amd64":
        raise InputError(f"{shown_as} is an {image.architecture} image", "envbuild validates linux/amd64 only")
    progress.step(f"validating {shown_as}")
    report = _with_gpus(engine, image, gpus, progress) if gpus else _run(engine, image, None, {}, progress)
    report = replace(
        report,
        name=image.labels.get(layout.LABEL_NAME, shown_as),
        image=shown_as,
        image_id=image.id,
        host=engine.info["Name"],
    )
    return keep_report(report, engine.settings.cache_dir)


def _with_gpus(engine: Engine, image: Image, gpus: GpuSelection, progress: Progress) -> Report:
    reasons = []
    for request in gpus.requests(engine) if gpus.count else ():
        try:
            report = _run(engine, image, request, nccl_variables() | gpus.environment, progress)
        except _GpuRefused as refusal:
            reasons.append(f"{refusal.message}; {refusal.fix}")
            continue
        if engine.is_podman and not report.gpus and report.verdict == "static-only":
            return report.with_gpu_skipped(f"the container sees no GPU. {PODMAN_STEPS}")
        return replace(
            report, gpus=tuple(replace(card, host_device=gpus.host_name(card.index)) for card in report.gpus)
        )
    reason = reasons[0] if reasons else "CUDA_VISIBLE_DEVICES hides every GPU; unset it"
    return _run(engine, image, None, {}, progress).with_gpu_skipped(reason)


class _GpuRefused(HostError):
    pass


def _run(engine: Engine, image: Image, request: Any, env: dict[str, str], progress: Progress) -> Report:
    ours, timeout = bool(image.labels.get(layout.LABEL_INPUT_HASH)), engine.settings.check_timeout
    command = [layout.VALIDATOR] if ours else ["/bin/sh", f"{_EXCHANGE}/probe/launch.sh"]
    command += ["--report", _REPORT, "--timeout", str(timeout), *([] if request else ["--no-gpu"])]
    uses_crun = engine.is_podman or "crun" in str(engine.info.get("DefaultRuntime"))
    host = {
        "device_requests": [request] if request else None,
        "network_mode": "none",
        "shm_size": 1 << 30,
        "security_opt": security_options(engine) if request else None,
        # crun before 1.26 makes the root read-only before NVIDIA's hooks have written to it.
        "read_only": ours and not (request and uses_crun),
        "tmpfs": {"/tmp": "rw,exec,mode=1777"} if ours else None,
    }
    env = (
        env if request else {"NVIDIA_VISIBLE_DEVICES": "void"}
    )  # or an engine whose default runtime is nvidia adds them
    options = {"environment": env, "volumes": [_EXCHANGE], "user": "0" if ours else None}
    with container(engine, image.id, command, host, **options) as running:
        running.put(_EXCHANGE, {"out/.keep": b"", **({} if ours else probe_files())})
        try:
            running.start()
        except StartFailed as error:
            if request and (refusal := explain_refusal(error.message)):
                raise _GpuRefused(*refusal) from error
            if command[0] not in error.message:
                raise HostError(
                    f"the engine cannot start a container: {error.message}", "run `envbuild doctor`"
                ) from error
            return probe_failure("", f"the probe cannot start: {error.message}")
        status = running.wait(progress, timeout * _TIMEOUTS_IN_ALL)
        if written := running.read(_REPORT):
            return parse_report(written, "the probe's report")
        log = running.logs()
    if full := out_of_space(log):
        raise full
    if status in (137, 143):
        raise HostError(
            "the validation was killed from outside", "check the host's memory and the engine, and run it again"
        )
    if "exec format error" in log:
        raise HostError(
            "this engine cannot run linux/amd64 programs", "turn on its amd64 emulation, or validate elsewhere"
        )
    ending = "did not end" if status is None else f"ended with status {status}"
    return probe_failure("", f"the probe {ending}, with no report: {last_lines(log)}")
