"""The layer of links through which NVIDIA's libraries are found by name."""

import posixpath
import re
from collections.abc import Iterable, Mapping

from envbuild.common import layout
from envbuild.common.versions import numbers
from envbuild.oci.layer_writer import LayerWriter

# These are matched against paths below site-packages.
_NVIDIAS = re.compile(r"(nvidia/[^/]+/lib|cusparselt/lib|cutensor/lib|tensorrt_libs)/lib[^/]+\.so[\d.]*")
_NVRTC = re.compile(r"torch/lib/libnvrtc-[0-9a-f]{8}\.so\.[\d.]+|nvidia/[^/]+/lib/libnvrtc\.so\.[\d.]+")
_BUILTINS = re.compile(r"torch/lib/libnvrtc-builtins(-[0-9a-f]{8})?\.so[\d.]*")
_CUDNN_8 = re.compile(r"(torch|nvidia/[^/]+)/lib/libcudnn_cnn_infer[^/]*\.so\.8")


def library_links(paths: Iterable[str], python: str) -> dict[str, str]:
    """Each link that these files call for, with the file that it leads to."""
    site = layout.site_packages(python) + "/"
    libraries = sorted(path for path in paths if ".so" in path and path.startswith(site))

    def matching(pattern: re.Pattern[str]) -> list[str]:
        return [path for path in libraries if pattern.fullmatch(path, len(site))]

    links = {f"{layout.NVIDIA_LIBRARIES}/{posixpath.basename(path)}": path for path in matching(_NVIDIAS)}
    # cuDNN 8 opens libnvrtc.so at its first convolution, and wheels ship only a name with a version.
    # NVRTC looks for its builtins beside the name that it was opened by, so they are linked too.
    for nvrtc in matching(_NVRTC)[:1]:
        home = posixpath.dirname(nvrtc)
        builtins = [path for path in libraries if path.startswith(f"{home}/libnvrtc-builtins")]
        renamed = {_name_that_nvrtc_opens(path, nvrtc): path for path in matching(_BUILTINS) if path in builtins}
        links |= {f"{home}/{name}": path for name, path in renamed.items()}
        targets = {"libnvrtc.so": nvrtc, **renamed, **{posixpath.basename(path): path for path in builtins}}
        for cudnn in matching(_CUDNN_8):
            folders = [posixpath.dirname(cudnn)]
            if cudnn in links.values():  # then it may be opened there, and looks beside that name
                folders.append(layout.NVIDIA_LIBRARIES)
            links |= {f"{folder}/{name}": target for folder in folders for name, target in targets.items()}
    return {link: target for link, target in sorted(links.items()) if link not in libraries}


def _name_that_nvrtc_opens(builtins: str, nvrtc: str) -> str:
    """From CUDA 11 on, that name has the version. Some of torch's wheels lack it, and others have added a hash."""
    version = builtins.partition(".so")[2] or nvrtc.partition(".so")[2]
    return "libnvrtc-builtins.so" + (version if numbers(version) >= (11,) else "")


def write_links(links: Mapping[str, str], writer: LayerWriter) -> None:
    writer.add_folder(layout.ENV)
    for link, target in links.items():
        writer.add_link(link, posixpath.relpath(target, posixpath.dirname(link)))
