"""An image from the engine as an OCI layout on disk."""

import json
import tarfile
from pathlib import Path
from typing import Any

from envbuild.common.files import sha256_of
from envbuild.engine.client import Engine
from envbuild.oci.registry import OCI_MANIFEST

_COMPRESSIONS = {b"\x1f\x8b": "+gzip", b"\x28\xb5": "+zstd"}


def save_as_layout(engine: Engine, image_id: str, folder: Path) -> None:
    """Layers stay as the engine gives them. From a `docker save` archive, Apptainer would compress each."""
    blobs, archive = folder / "blobs/sha256", folder / "saved.tar"
    blobs.mkdir(parents=True)
    engine.save(image_id, archive)

    def blob(media_type: str, chunks: Any) -> dict[str, Any]:
        with (blobs / "new").open("w+b") as stream:
            stream.writelines(chunks)
            size = stream.tell()
            stream.seek(0)
            media_type += _COMPRESSIONS.get(stream.read(2), "")
        digest = (blobs / "new").replace(blobs / sha256_of(blobs / "new")).name
        return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": size}

    with tarfile.open(archive) as tar:

        def chunks(name: str) -> Any:
            member = tar.extractfile(name)
            return iter(lambda: member.read(1 << 20) if member else b"", b"")

        saved = json.loads(b"".join(chunks("manifest.json")))[0]
        config = blob("application/vnd.oci.image.config.v1+json", chunks(saved["Config"]))
        layers = [blob("application/vnd.oci.image.layer.v1.tar", chunks(name)) for name in saved["Layers"]]
    archive.unlink()
    manifest = json.dumps({"schemaVersion": 2, "mediaType": OCI_MANIFEST, "config": config, "layers": layers})
    index = {"schemaVersion": 2, "manifests": [blob(OCI_MANIFEST, [manifest.encode()])]}
    (folder / "index.json").write_text(json.dumps(index))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
