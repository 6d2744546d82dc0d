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
    r"|super|sxm\d?|pcie?|nvl\d*|dgxs|fhhl|hbm\d?e?|\d+ ?gb?|mig \d+g \d+gb|oem|maxq|embedded|hgx|active|[al]c|ls|3e"
    r"|lite hash rate|refresh|rev [a2]|vgpu|mac|gddr\dx?|engineering sample|converged accelerator|nvgpu)\b"
)
# The share of a card that a virtual machine has, as in A10-24Q or A100D-1-10CME.
VIRTUAL_SHARE = re.compile(r"(-\d+)+(A|B4?|Q|C|CME)$", re.IGNORECASE)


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


def is_capability(typed: str) -> bool:
    """Whether a target is such as sm_86 or 8.6, and so names no card."""
    return _CAPABILITY.fullmatch(typed.strip().lower()) is not None


def normalise(name: str) -> str:
    """A name without what does not identify the chip: "NVIDIA A100-SXM4-80GB" gives "a100"."""
    words = re.sub(r"[^a-z0-9]+", " ", VIRTUAL_SHARE.sub("", name.strip()).lower())
    words = re.sub(r"(?<=[\di])super\b", "", words)  # as in 2060super and 4070tisuper
    return _NOISE.sub("", words).replace(" ", "")


@cache
def _names_by_normal_form(catalog: Catalog) -> dict[str, str]:
    return {normalise(name): name for name in catalog.gpus}


@cache
def find_gpu(typed: str, catalog: Catalog) -> Gpu | Unrecognised:
    """The GPU that a name stands for. A compute capability, such as sm_86 or 8.6, counts as a name."""
    if found := _CAPABILITY.fullmatch(typed.strip().lower()):
        major, minor = (digits for digits in found.groups() if digits)
        return Gpu(typed, f"{int(major)}.{minor}")
    names = _names_by_normal_form(catalog)
    normal = normalise(typed[:_LONGEST_NAME])
    for spelling in _spellings(normal):
        if spelling in names:
            capabilities = catalog.gpus[names[spelling]].split()
            if len(capabilities) > 1:  # other chips were sold under this name
                return Unrecognised(
                    typed, tuple(f"sm_{each.replace('.', '')}" for each in capabilities), ambiguous=True
                )
            return Gpu(names[spelling], capabilities[0])
    return _with_suggestions(typed, normal, catalog)


def _spellings(normal: str) -> list[str]:
    """What the catalog may call this GPU. People leave out the brand, and put Quadro before newer cards too."""
    spellings = [normal]
    if normal.startswith("quadrortx"):
        spellings.append(normal.removeprefix("quadro"))
    if re.match(r"g?[kmpv]\d", normal):  # "RTX 6000" alone may be any of three generations
        spellings.append("quadro" + normal)
    return [*spellings, "rtx" + normal, "gtx" + normal]


def _with_suggestions(typed: str, normal: str, catalog: Catalog) -> Unrecognised:
    """Suggest the names that hold all the typed words, or failing that, those that are spelled alike."""
    words = _words(normal)
    suggestions = [name for name in catalog.gpus if words and words <= _words(name)]
    # "RTX 6000" names three generations; "Orin" names one card.
    capabilities = {catalog.gpus[name] for name in suggestions}
    if not suggestions:
        names = _names_by_normal_form(catalog)
        alike = difflib.get_close_matches(normal, names, n=_MOST_SUGGESTIONS, cutoff=0.5)
        suggestions = [names[close] for close in alike]
    return Unrecognised(typed, tuple(suggestions[:_MOST_SUGGESTIONS]), ambiguous=len(capabilities) > 1)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+|\d+", name.lower()))


def is_target(card_name: str, capability: str, target: Gpu, catalog: Catalog) -> bool:
    """Whether a card is the one that a target names. Only a target such as sm_80 is met by any card of its kind."""
    if capability != target.capability:
        return False
    if is_capability(target.name):
        return True
    known = find_gpu(card_name, catalog)
    return normalise(known.name if isinstance(known, Gpu) else card_name) == normalise(target.name)
