"""From a lock to files in the store. It all happens on the host, so credentials never enter a build."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager

from envbuild.common.errors import EnvbuildError, HostError
from envbuild.common.files import human_size
from envbuild.lock.model import Package, SourceKind
from envbuild.sources import git
from envbuild.sources.indexes import Sources
from envbuild.store.workspace import scratch_folder

_PARALLEL_DOWNLOADS = 4


def fetch(packages: Iterable[Package], sources: Sources, offline: bool = False) -> None:
    """Bring the packages' files into the store. When `offline`, only local files may be missing from it."""
    with fetching(packages, sources, offline):
        pass


@contextmanager
def fetching(packages: Iterable[Package], sources: Sources, offline: bool = False) -> Iterator[None]:
    """Fetch the files while the block runs, and wait for the rest at its end."""
    store = sources.store
    distinct = {package.sha256: package for package in packages}
    wanted = sorted(distinct.values(), key=lambda package: package.size, reverse=True)  # the slowest start first
    pool = ThreadPoolExecutor(_PARALLEL_DOWNLOADS)
    try:
        present = pool.map(lambda package: store.has(package.sha256), wanted)
        missing = [package for package, is_present in zip(wanted, present, strict=True) if not is_present]
        remote = [package.filename for package in missing if package.source != SourceKind.PATH]
        if offline and remote:
            raise HostError(
                f"the store lacks {len(remote)} locked files, among them {', '.join(remote[:3])}",
                "run `envbuild export bundle` where there is a network, and build from the bundle",
            )
        if missing:
            total = sum(package.size for package in missing)
            store.require_space(total)
            sources.progress.step(f"fetching {len(missing)} files, {human_size(total)}")
        downloads = [pool.submit(_fetch_one, package, sources) for package in missing]
        yield
        for download in as_completed(downloads):
            download.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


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
