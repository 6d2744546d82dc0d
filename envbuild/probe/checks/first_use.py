"""One real call into each part of torch's family that needs something which torch does not declare."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import shutil
import tempfile
from typing import Any, Iterator

from ..architectures import release
from ..fixes import Fix, add, advice
from ..outcomes import CheckContext, CheckOutcome, CheckWarning, Failure, NotApplicable, last_lines, require
from ..packages.audit import Audit
from ..packages.diagnosis import ImportDiagnosis
from ..packages.import_one import describe
from ..packages.installed import canonical, distributions

_NEEDS_TORCHCODEC = (2, 9)  # from this torchaudio on, `load` and `save` only call that package
# Before torch 2.11, each torchcodec worked with one torch only, and its metadata does not say which.
_TORCHCODEC_FOR: dict[tuple[int, ...], str] = {(2, 9): "torchcodec==0.9.*", (2, 10): "torchcodec==0.10.*"}
_SAMPLES = 800
_FRAMES = 4


def _require_part(context: CheckContext, package: str, *modules: str) -> None:
    """The check does not apply unless the image has these modules. `package` is the one that the user would ask for."""
    if package in map(canonical, context.expected.get("skip_imports", ())):
        raise NotApplicable("left out by `skip_imports`")
    for module in modules:
        top = module.partition(".")[0]
        if top in ("torchvision", "torchaudio") and top not in context.facts:  # its own check has said why
            raise NotApplicable(f"there is no working {top}")
        if not _has_module(module):
            raise NotApplicable(f"there is no {module}")


def _has_module(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ImportError:
        return False


@contextlib.contextmanager
def _trying(context: CheckContext, what: str, package: str, between: tuple[str, str] | None = None) -> Iterator[str]:
    """Yield a scratch folder. An error in the block gets the diagnosis of a failed import.

    It fails the image only if the profile asks for the `package`: one that came along may never be used. The call is
    `between` a part of torch and what that leans on, so those two are suspected if the error shows no other cause.
    """
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield folder
    except CheckOutcome:
        raise
    except Exception as error:
        problem = f"{what} fails with {type(error).__name__}: {last_lines(str(error)).rstrip('.')}"
        installed = distributions()
        diagnosis = ImportDiagnosis(Audit(context, installed))
        found = diagnosis.of_errors(problem, describe(error), package=installed.get(package))
        fix, cause = found.fix, found.cause
        if between and not fix.edits and (not cause or cause.get("package") == ""):
            fix = advice(f"take releases of {between[0]} and {between[1]} from the same time")
            cause = {"kind": "dependency", "package": between[0], "dependency": between[1], "lacks": {}}
        outcome = Failure if package in context.expected.get("requested", ()) else CheckWarning
        raise outcome(found.problem, fix, cause) from error


def check_audio(context: CheckContext) -> str:
    _require_part(context, "torchaudio", "torchaudio")
    import torch

    torchaudio = importlib.import_module("torchaudio")
    fix = _lacking_audio_back_end(torchaudio)
    if fix:
        problem = f"torchaudio {torchaudio.__version__} has no back end, so it cannot load or save a file"
        if "torchaudio" not in context.expected.get("requested", ()) or "soundfile" in context.expected.get(
            "not_offered", ()
        ):
            raise NotApplicable(f"{problem}. If you need that, {fix}")
        raise Failure(problem, fix)
    with _trying(context, "saving and loading a WAV file", "torchaudio") as folder:
        path = os.path.join(folder, "tone.wav")
        tone = torch.linspace(-0.5, 0.5, _SAMPLES)[None]
        torchaudio.save(path, tone, 8000)
        loaded, rate = torchaudio.load(path)
        is_same = rate == 8000 and loaded.shape == tone.shape and torch.allclose(loaded, tone, atol=1e-3)
        require(is_same, "a WAV file came back from torchaudio with other samples")
    return "torchaudio saves a WAV file, and loads it again"


def _lacking_audio_back_end(torchaudio: Any) -> Fix | None:
    """The fix, if torchaudio has nothing to read files with."""
    if not hasattr(torchaudio, "load"):
        raise NotApplicable("this torchaudio reads no files")
    if release(torchaudio.__version__) < _NEEDS_TORCHCODEC:
        return None if torchaudio.list_audio_backends() else add("packages", "soundfile")
    if _has_module("torchcodec"):
        return None
    fix = add("packages", _TORCHCODEC_FOR.get(release(torchaudio.__version__)[:2], "torchcodec"))
    return fix if shutil.which("ffmpeg") else Fix((*fix.edits, *add("apt", "ffmpeg").edits))


def check_images(context: CheckContext) -> str:
    _require_part(context, "torchvision", "torchvision.io", "PIL")
    import torch

    torchvision = importlib.import_module("torchvision")
    with _trying(context, "writing and reading an image", "torchvision", ("torchvision", "pillow")) as folder:
        path = os.path.join(folder, "grey.png")
        grey = torch.full((3, 8, 8), 0.4)
        torchvision.transforms.ToPILImage()(grey).save(path)
        loaded = torchvision.transforms.ToTensor()(torchvision.datasets.folder.default_loader(path))
        require(torch.allclose(loaded, grey, atol=0.01), "an image came back from torchvision with other pixels")
    return "torchvision writes a PNG file through Pillow, and reads it again"


def check_video(context: CheckContext) -> str:
    """PyAV is optional to torchvision, so only an image that has both is held to this."""
    _require_part(context, "av", "torchvision.io", "av")
    import torch

    torchvision = importlib.import_module("torchvision")
    if not hasattr(torchvision.io, "read_video") or not hasattr(torchvision.io, "write_video"):
        raise NotApplicable("this torchvision reads no videos")
    if not {"torchvision", "av"} <= set(context.expected.get("requested", ())):
        raise NotApplicable("the profile does not ask for both torchvision and av")
    with _trying(context, "writing and reading a video", "av", ("torchvision", "av")) as folder:
        path = os.path.join(folder, "grey.mp4")
        frames = torch.full((_FRAMES, 32, 32, 3), 100, dtype=torch.uint8)
        torchvision.io.write_video(path, frames, fps=_FRAMES, video_codec="mpeg4")  # every FFmpeg has this codec
        loaded = torchvision.io.read_video(path, pts_unit="sec")[0]
        require(loaded.shape == frames.shape, f"a video of {_FRAMES} frames came back as {tuple(loaded.shape)}")
    return "torchvision writes a video through PyAV, and reads it again"


def check_tensorboard(context: CheckContext) -> str:
    _require_part(context, "tensorboard", "tensorboard", "torch.utils.tensorboard")
    with _trying(context, "torch's SummaryWriter", "tensorboard", ("torch", "tensorboard")) as folder:
        from torch.utils.tensorboard import SummaryWriter

        with SummaryWriter(folder) as writer:
            writer.add_scalar("loss", 0.5, 1)
        require(os.listdir(folder), "torch's SummaryWriter wrote no file")
    return "torch's SummaryWriter logs a number"


def check_extension_loader(context: CheckContext) -> str:
    """The source has none of torch's headers, which take half a minute to compile."""
    if not context.expected.get("compiler"):
        raise NotApplicable("the profile asks for no compiler")
    _require_part(context, "ninja", "torch.utils.cpp_extension")
    if not shutil.which("ninja"):
        problem = "there is no ninja, so torch.utils.cpp_extension.load cannot compile anything"
        if "ninja" in context.expected.get("not_offered", ()):
            raise NotApplicable(f"{problem}. The index had none")
        raise CheckWarning(problem, add("packages", "ninja"))
    with _trying(context, "torch.utils.cpp_extension.load", "ninja") as folder:
        from torch.utils import cpp_extension

        source = os.path.join(folder, "answer.cpp")
        with open(source, "w") as stream:
            stream.write('extern "C" int answer() { return 42; }\n')
        cpp_extension.load("answer", [source], build_directory=folder, is_python_module=False)
    return "torch.utils.cpp_extension.load compiles a C++ file, and loads it"
