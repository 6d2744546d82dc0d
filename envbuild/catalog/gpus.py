"""GPU names, as people and nvidia-smi write them."""

import difflib
import re
from dataclasses import dataclass
from functools import cache

from envbuild.catalog.model import Catalog

_CAPABILITY = re.compile(r"(?:sm|compute)[_ -]?(\d{1,2})\.?(\d)[af]?|(\d{1,2})\.(\d)")
_MOST_SUGGESTIONS = 6
_LONGEST_NAME = 256  # the driver's own limit
# Brands, form factors, memory sizes and editions. None of them changes the compute capability.
_NOISE = re.compile(
    r"\b(nvidia|geforce|tesla|grid|laptop|mobile|notebook|gpu|generation|edition|workstation|server|max q|with|design"
    r"|super|sxm\d?|pcie?|nvl\d*|dgxs|fhhl|hbm\d?e?|\d+ ?gb?|mig \d+g \d+gb|oem)\b"
)


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: str


@dataclass(frozen=True)
class Unrecognised:
    """A name that is not one GPU's. It is `ambiguous` if it fits GPUs of several compute capabilities."""

    name: str
    suggestions: tuple[str, ...]
    ambiguous: bool


def _normalise(name: str) -> str:
    """A name without what does not identify the chip: "NVIDIA A100-SXM4-80GB" gives "a100"."""
    words = re.sub(r"[^a-z0-9]+", " ", name.lower())
    words = re.sub(r"(?<=[\di])super\b", "", words)  # as in 2060super and 4070tisuper
    return _NOISE.sub("", words).replace(" ", "")


@cache
def _names_by_normal_form(catalog: Catalog) -> dict[str, str]:
    return {_normalise(name): name for name in catalog.gpus}


@cache
def find_gpu(typed: str, catalog: Catalog) -> Gpu | Unrecognised:
    """The GPU that a name stands for. A compute capability, such as sm_86 or 8.6, counts as a name."""
    if found := _CAPABILITY.fullmatch(typed.strip().lower()):
        major, minor = (digits for digits in found.groups() if digits)
        return Gpu(typed, f"{int(major)}.{minor}")
    names = _names_by_normal_form(catalog)
    normal = _normalise(typed[:_LONGEST_NAME])
    for spelling in _spellings(normal):
        if spelling in names:
            return Gpu(names[spelling], catalog.gpus[names[spelling]])
    return _with_suggestions(typed, normal, catalog)


def _spellings(normal: str) -> list[str]:
    """What the catalog may call this GPU. People leave out RTX and GTX, and put Quadro before newer cards too."""
    spellings = [normal]
    if normal.startswith("quadrortx"):
        spellings.append(normal.removeprefix("quadro"))
    return [*spellings, "rtx" + normal, "gtx" + normal]


def _with_suggestions(typed: str, normal: str, catalog: Catalog) -> Unrecognised:
    """Suggest the names that hold all the typed words, or failing that, those that are spelled alike."""
    words = _words(normal)
    suggestions = [name for name in catalog.gpus if words and words <= _words(name)]
    # "RTX 6000" names three generations; "Orin" names one card.
    capabilities = {catalog.gpus[name] for name in suggestions}
    if not suggestions:
        names = _names_by_normal_form(catalog)
        suggestions = [names[close] for close in difflib.get_close_matches(normal, names, n=3, cutoff=0.5)]
    return Unrecognised(typed, tuple(suggestions[:_MOST_SUGGESTIONS]), ambiguous=len(capabilities) > 1)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+|\d+", name.lower()))


def is_target(card_name: str, capability: str, target: Gpu, catalog: Catalog) -> bool:
    """Whether a card is the one that a target names. Only a target such as sm_80 is met by any card of its kind."""
    if capability != target.capability:
        return False
    if _CAPABILITY.fullmatch(target.name.lower()):
        return True
    known = find_gpu(card_name, catalog)
    return _normalise(known.name if isinstance(known, Gpu) else card_name) == _normalise(target.name)
