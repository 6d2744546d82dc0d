"""Dotted numbers: releases of torch, CUDA, Python, glibc and the driver."""

import re
from functools import lru_cache


@lru_cache(maxsize=1024)  # `check` asks this of the same rows of the catalog for each profile
def numbers(version: str) -> tuple[int, ...]:
    """``"2.4.1+cu121"`` gives ``(2, 4, 1)``, which sorts as versions do."""
    found = re.search(r"\d+(\.\d+)*", version)
    return tuple(int(part) for part in found[0].split(".")) if found else ()


@lru_cache(maxsize=1024)
def major_minor(version: str) -> str:
    """``"2.4.1"`` gives ``"2.4"``."""
    return ".".join(version.split(".")[:2])


def cuda_of_variant(variant: str) -> str:
    """``"cu121"`` gives ``"12.1"``. A variant is the suffix that names a torch wheel's CUDA."""
    return f"{variant[2:-1]}.{variant[-1]}"


def variant_of_cuda(cuda: str) -> str:
    """``"12.1.1"`` gives ``"cu121"``."""
    return "cu" + major_minor(cuda).replace(".", "")


def cuda_named_in(text: str) -> str:
    """The CUDA that a version or a URL names: "12.1" for 2.4.1+cu121, "cpu" for /whl/cpu, and else ""."""
    found = re.search(r"(?:[+/]|\d|%2[Bb])(cu\d{2,3}|cpu)(?:\b|(?=[a-z_]))", text)
    if not found:
        return ""
    return "cpu" if found[1] == "cpu" else cuda_of_variant(found[1])
