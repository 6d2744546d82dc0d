"""GPU names, as people and nvidia-smi write them."""

import difflib
import re
from dataclasses import dataclass
from functools import cache

from envbuild.catalog import Catalog

_CAPABILITY = re.compile(r"(?:sm|compute)[_ -]?(\d{1,2})\.?(\d)[af]?|(\d{1,2})\.(\d)")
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
    name: str
    suggestions: tuple[str, ...]
    ambiguous: bool


def _key(name: str) -> str:
    words = re.sub(r"[^a-z0-9]+", " ", name.lower())
    return _NOISE.sub("", re.sub(r"(?<=[\di])super\b", "", words)).replace(" ", "")


@cache
def _keys(catalog: Catalog) -> dict[str, str]:
    return {_key(name): name for name in catalog.gpus}


@cache
def find_gpu(typed: str, catalog: Catalog) -> Gpu | Unrecognised:
    if found := _CAPABILITY.fullmatch(typed.strip().lower()):
        return Gpu(typed, f"{int(found[1] or found[3])}.{found[2] or found[4]}")
    known, key = _keys(catalog), _key(typed[:_LONGEST_NAME])
    spellings = [key, key.removeprefix("quadro")] if key.startswith("quadrortx") else [key]
    for spelling in (*spellings, "rtx" + key, "gtx" + key):
        if spelling in known:
            return Gpu(known[spelling], catalog.gpus[known[spelling]])
    # "RTX 6000" names three generations; "Orin" names one card.
    words = re.findall(r"[a-z]+|\d+", key)
    matches = [name for name in catalog.gpus if words and set(words) <= set(re.findall(r"[a-z]+|\d+", name.lower()))]
    if len({catalog.gpus[name] for name in matches}) > 1:
        return Unrecognised(typed, tuple(matches[:6]), ambiguous=True)
    close = matches or [known[near] for near in difflib.get_close_matches(key, known, n=3, cutoff=0.5)]
    return Unrecognised(typed, tuple(close[:6]), ambiguous=False)


def is_target(card_name: str, capability: str, target: Gpu, catalog: Catalog) -> bool:
    """Whether a card is the one that a target names. Only a target such as sm_80 is met by any card of its kind."""
    if capability != target.capability:
        return False
    if _CAPABILITY.fullmatch(target.name.lower()):
        return True
    known = find_gpu(card_name, catalog)
    return _key(known.name if isinstance(known, Gpu) else card_name) == _key(target.name)
