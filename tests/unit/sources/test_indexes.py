import json

import pytest

from envbuild.common.errors import EnvbuildError, HostError
from envbuild.lock.model import SourceKind
from envbuild.settings.parts import TORCH_INDEX
from envbuild.sources.indexes import PYPI, torch_wheel_url
from envbuild.sources.links import Link, Source
from envbuild.sources.pages import through_torch_mirror
from tests.unit.lock.samples import package

SHA256 = "a" * 64
WHEEL = "x-1.0-py3-none-any.whl"
TORCH = Source(SourceKind.TORCH, "cu118")
TORCH_WHEEL = "torch-2.4.1%2Bcu118-cp311-cp311-linux_x86_64.whl"
JSON = {"Content-Type": "application/vnd.pypi.simple.v1+json"}


def page(*targets):
    return "".join(f'<a href="{target}">a link</a>' for target in targets)


@pytest.mark.parametrize(
    ("anchor", "fields"),
    [
        (f'href="{WHEEL}"', {}),
        (f'href="{WHEEL}#sha256={SHA256}"', {"sha256": SHA256}),
        (f'href="{WHEEL}#sha256=../x"', {}),
        (f'href="{WHEEL}#md5={"a" * 32}"', {}),
        (f'href="{WHEEL}" data-yanked', {"yanked": True}),
        (f'href="{WHEEL}" data-core-metadata="sha256={SHA256}"', {"has_metadata": True}),
        (f'href="{WHEEL}" data-dist-info-metadata="true"', {"has_metadata": True}),
        (f'href="{WHEEL}" data-core-metadata="false"', {}),
    ],
)
def test_an_html_page_is_read(server, sources_with, anchor, fields):
    url = server.answer("/simple/x/", f"<a {anchor}>x</a>")
    assert sources_with().links(PYPI, "x") == [Link(PYPI, url + WHEEL, **fields)]


def test_of_many_pages_each_is_read_once_and_keeps_all_that_it_said(server, sources_with):
    names = [f"x{number}" for number in range(30)]
    for name in names:
        server.answer(f"/simple/{name}/", f'<a href="{name}-1.0.tar.gz#sha256={SHA256}" data-yanked>x</a>')
    sources = sources_with()
    first, again = ([sources.links(PYPI, name) for name in names] for _ in range(2))
    assert first == again and [links[0].filename for links in again] == [f"{name}-1.0.tar.gz" for name in names]
    assert len(server.requests) == 30


def test_a_json_page_is_read(server, sources_with):
    file = {"filename": WHEEL, "url": WHEEL, "hashes": {"sha256": SHA256}, "size": 7, "core-metadata": True}
    body = json.dumps({"meta": {"api-version": "1.1"}, "name": "x", "files": [file]})
    url = server.answer("/simple/x/", body, headers=JSON)
    assert sources_with().links(PYPI, "x") == [Link(PYPI, url + WHEEL, SHA256, size=7, has_metadata=True)]


@pytest.mark.parametrize("body", ["{", "{}", '{"meta": {"api-version": "9.0"}, "name": "x", "files": []}'])
def test_a_page_that_cannot_be_read_is_the_hosts_fault(server, sources_with, body):
    server.answer("/simple/x/", body, headers=JSON)
    with pytest.raises(HostError, match="not a package index's page"):
        sources_with().links(PYPI, "x")


def test_a_local_index_is_read_from_its_index_html(sources_with, write, tmp_path):
    write("own/x/index.html", page(f"../{WHEEL}"))
    assert [link.url for link in sources_with("indexes: ./own\n").candidates("x")] == [
        (tmp_path / "own" / WHEEL).as_uri()
    ]


def test_a_folder_of_wheels_gives_only_the_projects_files(sources_with, write):
    for name in ("My_Lib-1.0.tar.gz", "my_lib_more-1.0.tar.gz"):
        write(f"wheels/{name}")
    assert [link.filename for link in sources_with("find_links: wheels\n").candidates("my-lib")] == [
        "My_Lib-1.0.tar.gz"
    ]


def test_403_from_the_torch_index_means_no_such_project(server, sources_with):
    server.answer("/whl/cu118/x/", status=403)
    assert sources_with().links(TORCH, "x") == []


def test_403_from_another_index_asks_for_a_login(server, sources_with):
    server.answer("/simple/x/", status=403)
    with pytest.raises(HostError, match="refuses access"):
        sources_with().links(PYPI, "x")


def test_a_missing_find_links_page_is_an_error(server, sources_with):
    with pytest.raises(HostError, match="HTTP 404"):
        sources_with(f"find_links: {server.url}/gone/\n").candidates("x")


def test_the_first_index_that_has_a_project_is_its_only_one(server, sources_with):
    for index in ("second", "third", "simple"):
        server.answer(f"/{index}/x/", page(WHEEL))
    sources = sources_with(f"indexes: ['{server.url}/first', '{server.url}/second', '{server.url}/third']\n")
    assert [link.url for link in sources.candidates("x")] == [f"{server.url}/second/x/{WHEEL}"]


def test_a_sites_missing_folder_is_passed_over(sources_with, tmp_path):
    assert sources_with(extra_find_links=((tmp_path / "gone").as_uri(),)).site_extras == []


def test_a_public_file_may_be_fetched_from_a_sites_extra_index(server, sources_with):
    url = server.answer("/extra/x/", page(WHEEL))
    assert sources_with(extra_index_urls=(f"{server.url}/extra",)).url_of(package("x")) == url + WHEEL


def test_a_locked_file_that_is_gone_is_named(sources_with):
    with pytest.raises(EnvbuildError, match="is locked, but"):
        sources_with().url_of(package("x"))


def test_a_file_of_another_sites_extra_index_asks_for_that_index(sources_with):
    with pytest.raises(HostError, match="extra-index-url"):
        sources_with().url_of(package("x", SourceKind.SITE))


def test_a_torch_mirror_serves_the_wheels_of_pytorchs_other_host(server, sources_with):
    server.answer("/whl/cu118/torch/", page(f"https://download-r2.pytorch.org/whl/cu118/{TORCH_WHEEL}"))
    assert sources_with().links(TORCH, "torch")[0].url == f"{server.url}/whl/cu118/{TORCH_WHEEL}"


@pytest.mark.parametrize("mirror_has_it", [True, False])
def test_a_link_to_an_unknown_host_is_rewritten_only_if_the_mirror_has_the_file(server, sources_with, mirror_has_it):
    elsewhere = f"https://storage.invalid/whl/cu118/{TORCH_WHEEL}"
    server.answer("/whl/cu118/torch/", page(elsewhere))
    server.answer("/whl/cu118/" + TORCH_WHEEL, status=200 if mirror_has_it else 404)
    expected = f"{server.url}/whl/cu118/{TORCH_WHEEL}" if mirror_has_it else elsewhere
    assert sources_with().links(TORCH, "torch")[0].url == expected


def test_without_a_mirror_the_links_stay():
    links = [Link(TORCH, f"https://download-r2.pytorch.org/whl/cu118/{TORCH_WHEEL}")]
    assert through_torch_mirror(links, TORCH_INDEX, http=None) == links


def test_doctors_wheel_is_the_newest_and_goes_through_the_sites_mirrors(server, sources_with):
    names = ["torch-2.10.0-py3-none-any.whl", "torch-2.9.0-py3-none-any.whl", "torch-3.0.tar.gz"]
    server.answer("/whl/cu118/torch/", page(*(f"https://a.invalid/{name}" for name in names)))
    sources = sources_with(mirrors={"https://a.invalid": "https://b.invalid"})
    assert torch_wheel_url(sources.addresses, sources.http) == f"https://b.invalid/{names[0]}"


def test_doctor_gets_no_wheel_from_an_empty_page(server, sources_with):
    server.answer("/whl/cu118/torch/", "<html></html>")
    sources = sources_with()
    assert torch_wheel_url(sources.addresses, sources.http) is None
