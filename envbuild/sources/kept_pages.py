"""The pages that one command has read. A large lock reads the links of 200,000 files, which as objects take 100 MB."""

import pickle
from dataclasses import fields
from functools import lru_cache
from operator import attrgetter

from isal import isal_zlib

from envbuild.sources.links import Link, Source

Key = tuple[Source, str]  # with the page's URL

_PAGES_AT_HAND = 8
_as_row = attrgetter(*(field.name for field in fields(Link)))


class KeptPages:
    """All but the pages that were last asked for are kept compressed, in memory."""

    def __init__(self) -> None:
        self._packed: dict[Key, bytes] = {}
        self.links = lru_cache(_PAGES_AT_HAND)(self._unpacked)

    def __contains__(self, key: Key) -> bool:
        return key in self._packed

    def keep(self, key: Key, links: list[Link]) -> None:
        self._packed[key] = isal_zlib.compress(pickle.dumps([_as_row(link) for link in links]))

    def _unpacked(self, key: Key) -> list[Link]:
        return [Link(*row) for row in pickle.loads(isal_zlib.decompress(self._packed[key]))]
