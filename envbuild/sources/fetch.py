"""From a lock to files in the store. It all happens on the host, so credentials never enter a build."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed

from envbuild.common.errors import EnvbuildError, HostError
from envbuild.common.files import human_count, human_size
from envbuild.lock.model import Package, SourceKind
from envbuild.sources import git
from envbuild.sources.indexes import Sources
from envbuild.store.workspace import scratch_folder

_PARALLEL_DOWNLOADS = 4


def fetch(packages: Iterable[Package], sources: Sources, offline: bool = False) -> None:
    """Bring the packages' files into the store. When `offline`, only local files may be missing from it."""
    for _ in fetch_each(largest_first(packages), sources, offline=offline):
        pass


def largest_first(packages: Iterable[Package]) -> list[Package]:
    """The order in which parallel work on them ends soonest."""
    return sorted(packages, key=lambda package: package.size, reverse=True)


def fetch_each(packages: Iterable[Package], sources: Sources, *, offline: bool = False) -> Iterator[Package]:
    """Start to fetch the packages in this order, and yield each as soon as the store has it."""
    store = sources.store
    wanted = list({package.sha256: package for package in packages}.values())
    missing = [package for package in wanted if not store.path(package.sha256).is_file()]
    _refuse_if_offline(missing, offline=offline)
    if missing:
        total = sum(package.size for package in missing)
        store.require_space(total)
        sources.progress.step(f"fetching {human_count(len(missing), 'file')}, {human_size(total)}")

    def fetched(package: Package) -> Package:
        if not store.has(package.sha256):
            _refuse_if_offline([package], offline=offline)
            _fetch_one(package, sources)
        return package

    pool = ThreadPoolExecutor(_PARALLEL_DOWNLOADS)
    try:
        for download in as_completed([pool.submit(fetched, package) for package in wanted]):
            yield download.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _refuse_if_offline(missing: list[Package], *, offline: bool) -> None:
    remote = [package.filename for package in missing if package.source != SourceKind.PATH]
    if offline and remote:
        raise HostError(
            f"the store lacks {human_count(len(remote), 'locked file')}, including {', '.join(remote[:3])}",
            "run `envbuild export bundle` where there is a network, and build from the bundle",
        )


def _fetch_one(package: Package, sources: Sources) -> None:
    if package.source != SourceKind.GIT:
        sources.store.download(sources.url_of(package), package.sha256)
        return
    with scratch_folder(sources.store.cache_dir) as folder:
        git.check_out(package.location, package.commit, folder / "clone", sources)
        if git.store_checkout(folder / "clone", sources) != package.sha256:
            raise EnvbuildError(
                f"commit {package.commit} of {package.location} checks out as other files than were locked",
                "check git's filters (LFS, line endings) on this host",
            )
