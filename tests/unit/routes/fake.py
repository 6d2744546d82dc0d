"""A route that keeps its images in a dictionary. The verbs run on it unchanged, since they know only the protocol."""

from contextlib import contextmanager
from dataclasses import dataclass, replace

from envbuild.common import documents, layout
from envbuild.recipe.labels import INPUT_HASH, labels_for
from envbuild.validation.report import Report
from tests.rig.nvidia import gpu_report
from tests.unit.memory_registry import memory_repository, put_image


@dataclass(frozen=True)
class FakeImage:
    route: "FakeRoute"
    image: object
    files: dict
    name: str
    lasting_name: str = "by-hash:1"
    size: int = 1000
    diff_ids: tuple = ()
    host: str = "here"

    def called(self, name):
        return replace(self, name=name)

    def probe(self, options):
        self.route.calls.append("probe")
        if options.gpus is None and self.route.verdict == "passed":
            return Report(name="p", image_id=self.image.id, verdict="static-only", checks=())
        return gpu_report(self.image.id, verdict=self.route.verdict)

    def give_names(self, names):
        self.route.names |= dict.fromkeys([self.name, *names], self.image.id)

    def is_built_here(self):
        return self.route.builds_its_own

    def upload(self, reference, uploads):
        self.route.calls.append("upload")
        return put_image(self.route.registry, reference.tag, self.files, labels=self.image.labels, compress=bytes).id

    def note_push(self, destination):
        pass

    def places(self):
        return ()

    def read_file(self, path):
        return self.image.read_file(path)

    def to_read(self):
        return self.image


class FakeRoute:
    """`host_error` and `refusal` are what it raises. `noise` is a file that may differ from one build to the next."""

    def __init__(self, registry=None, *, has_one_digest=False, host_error=None, refusal=None):
        self.registry = registry
        self.has_one_digest = has_one_digest
        self.host_error, self.refusal = host_error, refusal
        self.verdict, self.noise, self.builds_its_own = "passed", b"", True
        self.images, self.names, self.calls, self.orders = {}, {}, [], []

    def require_host(self, platform):
        if self.host_error:
            raise self.host_error

    def accept(self, order):
        self.orders.append(order)
        if self.refusal:
            raise self.refusal

    @contextmanager
    def find(self, locked, *, before_edits=False):
        self.require_host(locked.lock.target)
        self.calls.append("find before edits" if before_edits else "find")
        yield self.images.get(locked.recipe.input_hash)

    @contextmanager
    def build(self, locked, *, offline=False, on_layer=None):
        self.calls.append("build offline" if offline else "build")
        yield self.images.setdefault(locked.recipe.input_hash, self._made(locked))

    @contextmanager
    def build_anew(self, locked, layers):
        yield self._made(locked).image

    def _made(self, locked):
        labels = labels_for(locked.plan, locked.lock) | {INPUT_HASH: locked.recipe.input_hash}
        files = {f"{layout.HOME[1:]}/lock.json": documents.dump(locked.lock).encode(), "opt/noise": self.noise}
        image = put_image(memory_repository(), "held", files, labels=labels, compress=bytes)
        return FakeImage(self, image, files, locked.local_name)
