"""Checks through torch.cuda itself. A card's own checks run in a process that sees only that card."""

from __future__ import annotations

import os
from typing import Any

import torch
import torch.cuda.nccl

from ..architectures import needs_numa_calls, release
from ..outcomes import NCCL_REMEDY, CheckContext, CheckWarning, Failure, HostFault, NotApplicable, require
from . import kernels

_NEEDED_BYTES = 1 << 30


def count_as_cuda_does() -> None:
    """Make torch count cards by asking CUDA.

    Otherwise it asks NVML, which counts a card with MIG instances once, and in torch 1.13 knows no UUIDs.
    """
    torch.cuda.device_count = torch._C._cuda_getDeviceCount


def card_under_test() -> Any:
    """The one card that this worker sees."""
    count_as_cuda_does()  # the worker may be a new one, in which no check has done that
    return torch.device("cuda", 0)


def check_device(context: CheckContext) -> str:
    """torch sees the one card as the driver does, and the card has room for the other checks."""
    count_as_cuda_does()
    if not torch.cuda.is_available():
        _explain_unavailable(context)
    count, current = torch.cuda.device_count(), torch.cuda.current_device()
    require((count, current) == (1, 0), f"one card was shown to torch, which counts {count} and is on number {current}")
    name, capability = torch.cuda.get_device_name(0), "{}.{}".format(*torch.cuda.get_device_capability(0))
    properties = torch.cuda.get_device_properties(0)
    memory, processors = properties.total_memory, properties.multi_processor_count
    require(capability == context.card["capability"], f"torch reads capability {capability}; the driver disagrees")
    require(name and memory > 0 and processors > 0, f"torch reads an empty card: {properties}")
    context.card.update(memory=memory, multiprocessors=processors)
    # On a full card, cuDNN and cuBLAS fail with errors that do not mention memory.
    free = torch.cuda.mem_get_info(0)[0] if hasattr(torch.cuda, "mem_get_info") else memory
    if free < _NEEDED_BYTES:
        raise HostFault(
            f"the host's {name} is full: {free >> 20} MiB are free, and the checks need {_NEEDED_BYTES >> 20}. "
            "Stop what runs there (`nvidia-smi`), or choose another card with --gpus"
        )
    where = f"{context.card['uuid']} at {context.card['pci_bus']}"
    return f"{name}, capability {capability}, {memory >> 20} MiB, {processors} multiprocessors ({where})"


def _explain_unavailable(context: CheckContext) -> None:
    """Raise the reason why torch has no CUDA: the host's fault if its driver is too old, or else the image's."""
    built, offered = context.facts["cuda"], context.facts["driver_cuda"]
    try:
        torch.cuda.init()
        reason = "no reason given"
    except Exception as error:
        reason = str(error).splitlines()[0]
    if release(offered) < release(built):
        raise HostFault(
            f"the host's driver has CUDA {offered}, too old for this CUDA {built} build. Upgrade it, or choose an "
            f"older `cuda` ({reason})"
        )
    raise Failure(f"torch.cuda.is_available() is False although the driver shows this card: {reason}")


def check_cudnn(device: Any) -> str:
    require(torch.backends.cudnn.is_available(), "cudnn.is_available() is False")
    require(torch.backends.cudnn.is_acceptable(torch.ones(1, device=device)), "cudnn.is_acceptable() is False")
    return "available, and accepts this card's tensors"


def check_matmul(device: Any) -> str:
    dtypes = ["float32", "float16"]
    if torch.cuda.get_device_capability(device) >= (8, 0):
        dtypes.append("bfloat16")
    return kernels.compare_products(device, dtypes)


def check_memory(device: Any) -> str:
    """empty_cache frees what no tensor uses, and only that."""
    tuning = "".join(value for name, value in os.environ.items() if name.endswith("ALLOC_CONF"))
    if "cudaMallocAsync" in tuning or os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING"):
        raise NotApplicable("torch's caching allocator is turned off")
    in_use = torch.ones(1, device=device)
    torch.cuda.empty_cache()
    block = torch.empty(128 << 20, dtype=torch.uint8, device=device)
    before = torch.cuda.memory_reserved(device)
    del block
    torch.cuda.empty_cache()
    after = torch.cuda.memory_reserved(device)
    require(after < before, f"empty_cache left all {before >> 20} MiB reserved")
    require(after > 0 and in_use.item() == 1, "empty_cache released memory that a tensor still uses")
    return f"empty_cache brought reserved memory from {before >> 20} to {after >> 20} MiB"


def check_set_device(context: CheckContext) -> str:
    count_as_cuda_does()
    count = torch.cuda.device_count()
    require(count == context.card["count"], f"torch counts {count} of the {context.card['count']} cards shown to it")
    for index in reversed(range(count)):
        torch.cuda.set_device(index)
        landed = torch.ones(1, device="cuda").device.index
        require(torch.cuda.current_device() == index == landed, f"after set_device({index}), tensors go to {landed}")
    return f"new tensors follow set_device on {count} card(s)"


def check_nccl(context: CheckContext) -> str:
    """An all-reduce over all cards gives the right sum.

    Only a wrong sum is surely the image's fault. An error, a crash or a hang is as a rule the host's.
    """
    count_as_cuda_does()
    count = torch.cuda.device_count()
    if context.card.get("mig"):
        raise NotApplicable(
            "the host's cards are MIG instances, which NCCL refuses; turn MIG off to use several at once"
        )
    if count < 2:
        raise NotApplicable("it needs two cards")
    tensors = [torch.full((1024,), index + 1.0, device=torch.device("cuda", index)) for index in range(count)]
    require(torch.cuda.nccl.is_available(tensors), "this torch was built without NCCL")
    version = torch.cuda.nccl.version() if hasattr(torch._C, "_nccl_version") else ()
    if isinstance(version, tuple) and needs_numa_calls(version):
        os.environ.setdefault("NCCL_CUMEM_HOST_ENABLE", "0")
    try:
        torch.cuda.nccl.all_reduce(tensors)
        found = sorted({value for tensor in tensors for value in tensor.tolist()})
    except RuntimeError as error:
        raise CheckWarning(f"{str(error).strip().splitlines()[0]}. {NCCL_REMEDY}") from error
    wanted = count * (count + 1) / 2
    require(found == [wanted], f"an all-reduce over {count} cards gave {found[:4]}, not {wanted}")
    return f"an all-reduce over {count} cards gives the right sum on each"
