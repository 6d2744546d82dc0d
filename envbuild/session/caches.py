"""The caches of `run`: folders of the caller's that last from one run to the next."""

import os
from dataclasses import replace
from pathlib import Path

from envbuild.common.files import absolute, read_text, real_path
from envbuild.common.progress import Progress
from envbuild.engine.images import EngineImage
from envbuild.engine.invocation import Invocation
from envbuild.recipe.labels import Identity

# Hugging Face keeps its tokens beside its downloads, so only those are shared: hub, datasets, and any of these.
_OTHER_DOWNLOADS = ("assets", "diffusers", "lerobot", "transformers")
# A login that is made inside a container ends with it, so that the next image does not find it.
_TOKEN_INSIDE = "/tmp/huggingface/token"


def with_caches(invocation: Invocation, image: EngineImage, progress: Progress) -> Invocation:
    """Mount folders of the caller's for the caches, unless the image or the caller has chosen their place.

    Models are shared with the host's own Python. What is compiled is kept apart, since it is for the image's system.
    """
    own = _host_caches() / "envbuild-run"
    for_this_torch = own / f"{Identity.of(image.labels).readable_tag or 'other'}-{image.architecture}"
    places = {
        "XDG_CACHE_HOME": own,
        "HF_HOME": own / "huggingface",
        "TORCH_HOME": _torch_home() if _holds_no_token(_torch_home()) else own / "torch",
        "PIP_CACHE_DIR": own / "pip",
        "TRITON_CACHE_DIR": for_this_torch / "triton",
        "TORCHINDUCTOR_CACHE_DIR": for_this_torch / "inductor",
        "TORCH_EXTENSIONS_DIR": for_this_torch / "extensions",
        "CUDA_CACHE_PATH": own / "cuda",
    }
    chosen = {*invocation.env, *(entry.partition("=")[0] for entry in image.config.get("Env") or ())}
    if "XDG_CACHE_HOME" in chosen:  # these three follow it
        chosen |= {"HF_HOME", "TORCH_HOME", "PIP_CACHE_DIR"}
    env: dict[str, str] = {}
    folders: dict[str, Path] = {}
    for variable, place in places.items():
        if variable in chosen:
            continue
        mounted = own if place.is_relative_to(own) else place
        mounts = {mounted: mounted}
        if variable == "HF_HOME":
            mounts |= {place / name: folder for name, folder in _hugging_face_downloads().items()}
        try:
            for folder in (place, *mounts, *mounts.values()):
                folder.mkdir(parents=True, exist_ok=True)  # by us, or the engine would make it root's
        except OSError as error:
            progress.warn(
                f"{variable} does not last, since {error.filename} cannot be made: {error.strerror}",
                "make that folder yours",
            )
            continue
        folders |= {str(inside): folder for inside, folder in mounts.items()}
        env[variable] = str(place)
    if "HF_HOME" in env and "HF_TOKEN_PATH" not in chosen:
        env["HF_TOKEN_PATH"] = _TOKEN_INSIDE
    return replace(invocation, env={**env, **invocation.env}, folders={**folders, **invocation.folders})


def hugging_face_token() -> str:
    """The token that the host's own Python would use, or ""."""
    if token := os.environ.get("HF_TOKEN"):
        return token
    return read_text(_token_file()).strip() if _token_file().is_file() else ""


def _host_caches() -> Path:
    return absolute(os.environ.get("XDG_CACHE_HOME") or "~/.cache")


def _torch_home() -> Path:
    return absolute(os.environ.get("TORCH_HOME") or _host_caches() / "torch")


def _hugging_face_home() -> Path:
    return absolute(os.environ.get("HF_HOME") or _host_caches() / "huggingface")


def _token_file() -> Path:
    return absolute(os.environ.get("HF_TOKEN_PATH") or _hugging_face_home() / "token")


def _holds_no_token(folder: Path) -> bool:
    """Some people point several of these variables at one folder."""
    return not real_path(_token_file()).is_relative_to(real_path(folder))


def _hugging_face_downloads() -> dict[str, Path]:
    """The host's folders of models and data sets, by their usual names."""
    home = _hugging_face_home()
    folders = {name: home / name for name in _OTHER_DOWNLOADS if os.path.isdir(home / name)}
    for name, variable in {"hub": "HF_HUB_CACHE", "datasets": "HF_DATASETS_CACHE"}.items():
        folders[name] = absolute(os.environ.get(variable) or home / name)
    return {name: folder for name, folder in folders.items() if _holds_no_token(folder)}
