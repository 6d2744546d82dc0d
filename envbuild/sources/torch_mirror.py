"""The torch index links to its wheels on another host, so a proxy of it passes on links that would bypass it."""

from dataclasses import replace

from envbuild.common.urls import host_of
from envbuild.settings.parts import TORCH_INDEX
from envbuild.sources.links import Link
from envbuild.store.net import Http


def through_torch_mirror(links: list[Link], mirror: str, http: Http) -> list[Link]:
    """The links of a page of the torch index, with those that lead to another host pointed at the site's mirror."""
    if mirror == TORCH_INDEX:
        return links
    bypassing = [link.url for link in links if "/whl/" in link.url and host_of(link.url) != host_of(mirror)]
    if not bypassing or not _mirror_serves(bypassing[-1], mirror, http):
        return links
    rewritten = {url: _at_mirror(url, mirror) for url in bypassing}
    return [replace(link, url=rewritten.get(link.url, link.url)) for link in links]


def _mirror_serves(url: str, mirror: str, http: Http) -> bool:
    if host_of(url).endswith(".pytorch.org"):
        return True
    # Any other host may be the mirror's own storage, and then the link is right as it is.
    with http.request("HEAD", _at_mirror(url, mirror)) as response:
        return response.ok


def _at_mirror(url: str, mirror: str) -> str:
    return f"{mirror}/{url.partition('/whl/')[2]}"
