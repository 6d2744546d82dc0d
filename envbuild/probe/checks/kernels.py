"""Checks that compute on a device and compare with the CPU. They take any device, so their code runs without a GPU."""

from __future__ import annotations

import importlib.util
import os
import shutil
from typing import Any

import torch

from ..outcomes import COMPILE_REMEDY, CheckWarning, NotApplicable, require

# The largest error allowed, as a share of the largest value.
_TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_CONVOLUTION_TOLERANCE = 1e-2  # cuDNN may pick Winograd or FFT, with TF32 inside


def _sample(*shape: int, seed: int = 0) -> Any:
    """A repeatable random tensor of multiples of 1/8 in [-1, 1]. TF32, fp16 and bf16 all hold them exactly."""
    return torch.randint(-8, 9, shape, generator=torch.Generator().manual_seed(seed)).double() / 8


def _copy_to(device: Any, tensor: Any, dtype: Any = torch.float32) -> Any:
    return tensor.detach().to(device=device, dtype=dtype, copy=True)


def _require_close(found: Any, wanted: Any, tolerance: float, what: str) -> float:
    """Fail unless two tensors agree. Return the largest error, as a share of the largest value."""
    require(found.shape == wanted.shape, f"{what} has the shape {tuple(found.shape)}, not {tuple(wanted.shape)}")
    error = float((found.detach().cpu().double() - wanted.detach()).abs().max() / wanted.detach().abs().max())
    require(error <= tolerance, f"{what} differs from the CPU's by {error:.2g} of its range; {tolerance:g} is allowed")
    return error


def check_tensor(device: Any) -> str:
    start = torch.arange(4.0).to(device)
    require(start.device.type == device.type, f"a tensor sent to {device} is on {start.device}")
    back = torch.add(start, 1).to("cpu", torch.double)
    require(back.dtype == torch.double and back.tolist() == [1, 2, 3, 4], f"[0, 1, 2, 3] + 1 came back as {back}")
    return "goes to the device, is added to, and comes back as the right doubles"


def check_convolution(device: Any, backend: str = "cudnn") -> str:
    """A convolution goes through cuDNN, and its output and gradients agree with the CPU's."""
    images, weights, upstream = _sample(4, 8, 32, 32), _sample(16, 8, 3, 3, seed=1), _sample(4, 16, 32, 32, seed=2)

    def run(where: Any, dtype: Any) -> list[Any]:
        inputs = [_copy_to(where, tensor, dtype).requires_grad_() for tensor in (images, weights)]
        output = torch.nn.functional.conv2d(inputs[0], inputs[1], padding=1)
        output.backward(_copy_to(where, upstream, dtype))
        return [output, inputs[0].grad, inputs[1].grad]

    # The profiler records operator names on the CPU side, so it needs no CUPTI and no privileges.
    with torch.autograd.profiler.profile() as profile:
        found = run(device, torch.float32)
    operators = sorted({event.name for event in profile.function_events if "conv" in event.name.lower()})
    require(
        any(f"{backend}_convolution" in name for name in operators),
        f"the convolution did not go through {backend}; it ran {', '.join(operators)}",
    )
    wanted = run("cpu", torch.float64)
    names = ("the output", "the input's gradient", "the weights' gradient")
    error = max(
        _require_close(ours, exact, _CONVOLUTION_TOLERANCE, name) for ours, exact, name in zip(found, wanted, names)
    )
    return f"forward and backward through {backend}, within {error:.1g} of the CPU"


def compare_products(device: Any, dtypes: list[str]) -> str:
    left, right = _sample(128, 256), _sample(256, 64, seed=1)
    for name in dtypes:
        dtype = getattr(torch, name)
        found = torch.matmul(_copy_to(device, left, dtype), _copy_to(device, right, dtype))
        _require_close(found, left.mm(right), _TOLERANCES[name], f"a {name} product")
    return f"{', '.join(dtypes)} agree with the CPU"


def check_training(device: Any) -> str:
    """A small network, LeNet, learns to tell ten noisy patterns apart."""
    nn = torch.nn
    torch.manual_seed(0)
    patterns = torch.randn(10, 1, 32, 32)

    def batch(size: int) -> tuple[Any, Any]:
        labels = torch.randint(10, (size,))
        return (patterns[labels] + 0.5 * torch.randn(size, 1, 32, 32)).to(device), labels.to(device)

    features = [nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)]
    network = nn.Sequential(*features, nn.Flatten(), nn.Linear(400, 84), nn.ReLU(), nn.Linear(84, 10)).to(device)
    optimizer = torch.optim.Adam(network.parameters(), lr=3e-3)
    losses = []
    for _ in range(60):
        images, labels = batch(32)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(network(images), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    first, last = losses[0], sum(losses[-5:]) / 5
    require(last < first / 2, f"LeNet's loss did not fall: {first:.2f}, then {last:.2f}")
    network.eval()
    images, labels = batch(200)
    with torch.no_grad():
        accuracy = (network(images).argmax(1) == labels).float().mean().item()
    require(accuracy > 0.8, f"the trained LeNet gets only {accuracy:.0%} of new images right")
    return f"LeNet's loss fell from {first:.2f} to {last:.2f}; {accuracy:.0%} right on new images"


def check_mixed_precision(device: Any) -> str:
    """One step with autocast and a gradient scaler changes the weights by the exact gradient."""
    on_gpu = device.type == "cuda"
    low = torch.float16 if on_gpu else torch.bfloat16
    inputs, start = _sample(16, 64), _sample(32, 64, seed=1)
    weights = _copy_to(device, start).requires_grad_()
    optimizer = torch.optim.SGD([weights], lr=1.0)
    # The default scale overflows on purpose at first, which would skip this one step.
    if hasattr(getattr(torch, "amp", None), "GradScaler"):
        scaler = torch.amp.GradScaler(device.type, init_scale=64.0)
    else:
        scaler = torch.cuda.amp.GradScaler(init_scale=64.0, enabled=on_gpu)
    with torch.autocast(device.type, dtype=low) if hasattr(torch, "autocast") else torch.cuda.amp.autocast():
        output = torch.nn.functional.linear(_copy_to(device, inputs), weights)
    require(output.dtype == low, f"autocast gave {output.dtype}, not {low}")
    scaler.scale(output.float().pow(2).mean()).backward()
    scaler.step(optimizer)
    scaler.update()
    gradient = (2 * inputs.mm(start.t()) / output.numel()).t().mm(inputs)
    _require_close(start - weights.detach().cpu().double(), gradient, _TOLERANCES["bfloat16"], "the scaled step")
    return f"a scaled step in {low} agrees with the CPU"


def check_seed(device: Any) -> str:
    def draws(seed: int) -> Any:
        torch.manual_seed(seed)
        return torch.rand(256, device=device).tolist()

    require(draws(1) == draws(1), "the same seed gave different draws")
    require(draws(1) != draws(2), "different seeds gave the same draws")
    return "manual_seed repeats the draws"


def check_data_loader(device: Any) -> str:
    values = torch.arange(64.0)
    dataset = torch.utils.data.TensorDataset(values)
    loader = torch.utils.data.DataLoader(dataset, batch_size=8, num_workers=2, pin_memory=device.type == "cuda")
    found = torch.cat([batch.to(device) for (batch,) in loader])
    require(found.tolist() == values.tolist(), "two workers did not deliver every sample in order")
    shared = shutil.disk_usage("/dev/shm").total if os.path.isdir("/dev/shm") else 0
    if shared <= 64 << 20:
        raise CheckWarning(f"/dev/shm has {shared >> 20} MB, which kills workers on real data; pass --shm-size")
    return "two workers deliver every sample"


def check_compile(device: Any) -> str:
    """A wrong value fails. An error only warns: it is loud, spares eager code, and is often the host's."""
    if not hasattr(torch, "compile"):
        raise NotApplicable("torch.compile came in torch 2.0")
    if not shutil.which("gcc"):
        raise NotApplicable("the image has no compiler")
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (7, 0):
        raise NotApplicable("Triton needs capability 7.0")
    if device.type == "cuda" and not importlib.util.find_spec("triton"):
        raise NotApplicable("Triton is not installed")

    def function(tensor: Any) -> Any:
        return (tensor.sin() * 2 + 1).relu()

    values = _sample(64, 64)
    try:
        found = torch.compile(function)(_copy_to(device, values)).cpu()
    except Exception as error:
        if "not yet supported" in str(error) or "not supported on Python" in str(error):
            raise NotApplicable(str(error)) from error
        said = " ".join(str(error).split())[:1000]
        raise CheckWarning(f"{type(error).__name__}: {said}. {COMPILE_REMEDY}") from error
    _require_close(found, function(values), _TOLERANCES["float32"], "the compiled function")
    return "a compiled function agrees with the CPU"
