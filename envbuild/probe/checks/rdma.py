"""Checks the InfiniBand and RoCE libraries. Without them NCCL says nothing, and sends its data over TCP."""

from __future__ import annotations

import ctypes
import glob
import os
import re

from ..outcomes import CheckContext, Failure, require
from ..packages.findings import few

_DRIVER_FILES = "/opt/rdma/etc/libibverbs.d/*.driver"
# NCCL asks for these by name and by version.
_SYMBOLS = (b"ibv_get_device_list", b"ibv_open_device", b"ibv_reg_mr", b"ibv_create_qp")
_SYMBOL_VERSION = b"IBVERBS_1.1"


def _load(name: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(name, os.RTLD_NOW)
    except OSError as error:
        raise Failure(f"{error}; keep /opt/rdma/lib on LD_LIBRARY_PATH, or set `rdma: false`") from error


def _versioned_symbol(library: ctypes.CDLL, name: bytes) -> int | None:
    dlvsym = ctypes.CDLL("libdl.so.2").dlvsym
    dlvsym.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p]
    dlvsym.restype = ctypes.c_void_p
    address: int | None = dlvsym(library._handle, name, _SYMBOL_VERSION)
    return address


def check_rdma(context: CheckContext) -> str:
    """libibverbs loads by its name, has NCCL's functions, and so does the provider of each kind of card."""
    verbs = _load("libibverbs.so.1")
    missing = [name.decode() for name in _SYMBOLS if not _versioned_symbol(verbs, name)]
    require(not missing, f"the libibverbs.so.1 that the loader finds lacks {few(missing)}")
    providers = []
    for path in sorted(glob.glob(_DRIVER_FILES)):
        with open(path) as stream:
            providers += re.findall(r"^driver (\S+)", stream.read(), re.MULTILINE)
    require("mlx5" in providers, f"{_DRIVER_FILES} names no provider for NVIDIA's cards")
    for provider in providers:
        files = glob.glob(f"/opt/rdma/lib/libibverbs/lib{os.path.basename(provider)}-rdmav*.so")
        require(bool(files), f"the provider {provider} is missing from /opt/rdma/lib/libibverbs")
        _load(files[0])
    _load("librdmacm.so.1")
    return f"libibverbs and {len(providers)} providers load, mlx5 among them"
