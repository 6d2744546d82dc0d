"""The probe's GPU checks against a real torch, on the CPU. Run by that torch's Python, with the probe's folder."""

import contextlib
import importlib.util
import inspect
import os
import sys
import types
import unittest
from unittest import mock

import torch
import torch.cuda.nccl

spec = importlib.util.spec_from_file_location("envbuild_probe", os.path.join(os.environ["PROBE"], "__init__.py"))
sys.modules["envbuild_probe"] = importlib.util.module_from_spec(spec)
kernels, cards, outcomes = (
    importlib.import_module("envbuild_probe." + name) for name in ("checks.kernels", "checks.cards", "outcomes")
)

CPU = torch.device("cpu")
MODERN = hasattr(torch, "compile")
functional = torch.nn.functional


def spoiled(owner, name, spoil):
    """Spoils results on the device under test. The reference is computed in double precision, and stays right."""
    real = getattr(owner, name)

    def wrong(*arguments, **options):
        result = real(*arguments, **options)
        return result if result.dtype == torch.float64 else spoil(result)

    return mock.patch.object(owner, name, wrong)


def wrong_gradient(result):
    return result.detach() + (result - result.detach()) * 1.1


class Kernels(unittest.TestCase):
    def holds_until(self, check, *faults):
        self.assertTrue(check(CPU))
        for fault, complaint in faults:
            with self.subTest(complaint), fault, self.assertRaisesRegex(outcomes.Failure, complaint):
                check(CPU)

    def test_tensor(self):
        self.holds_until(kernels.check_tensor, (spoiled(torch, "add", torch.zeros_like), "came back as"))

    def test_convolution(self):
        self.holds_until(
            lambda device: kernels.check_convolution(device, backend="mkldnn"),
            (spoiled(functional, "conv2d", lambda result: result * 1.05), "the output"),
            (spoiled(functional, "conv2d", lambda result: result * float("nan")), "the output"),
            (spoiled(functional, "conv2d", wrong_gradient), "gradient"),
            (torch.backends.mkldnn.flags(enabled=False), "did not go through mkldnn"),
        )
        self.assertRaisesRegex(outcomes.Failure, "did not go through cudnn", kernels.check_convolution, CPU)

    def test_tf32_changes_nothing(self):
        sample = kernels._sample(64, 64)
        self.assertTrue(torch.equal(sample.bfloat16().double(), sample))  # bf16 has fewer bits than TF32

    def test_matmul(self):
        dtypes = ["float32", "bfloat16", "float16"] if MODERN else ["float32", "bfloat16"]
        self.holds_until(
            lambda device: kernels.compare_products(device, dtypes),
            (spoiled(torch, "matmul", lambda result: result + 0.1), "product"),
        )

    def test_training(self):
        self.holds_until(
            kernels.check_training,
            (mock.patch.object(torch.Tensor, "backward", lambda self: None), "did not fall"),
            (mock.patch.object(torch.Tensor, "argmax", torch.Tensor.argmin), "new images"),
        )

    @unittest.skipUnless(hasattr(torch, "autocast"), "the CPU has autocast from torch 1.10")
    def test_mixed_precision(self):
        self.holds_until(
            kernels.check_mixed_precision,
            (spoiled(functional, "linear", lambda result: result.float()), "autocast gave"),
            (spoiled(functional, "linear", lambda result: result * 2), "scaled step"),
        )

    def test_seed(self):
        self.holds_until(
            kernels.check_seed,
            (mock.patch.object(torch, "manual_seed"), "same seed"),
            (spoiled(torch, "rand", torch.zeros_like), "different seeds"),
        )

    def test_data_loader(self):
        with mock.patch("shutil.disk_usage", return_value=types.SimpleNamespace(total=1 << 30)):
            self.holds_until(
                kernels.check_data_loader, (spoiled(torch, "cat", lambda result: result.flip(0)), "every sample")
            )
        with mock.patch("shutil.disk_usage", return_value=types.SimpleNamespace(total=64 << 20)):
            self.assertRaisesRegex(outcomes.CheckWarning, "64 MB", kernels.check_data_loader, CPU)

    def test_compile(self):
        if MODERN:
            self.holds_until(
                kernels.check_compile,
                (mock.patch.object(torch, "compile", lambda function: torch.cos), "compiled function"),
            )
            with mock.patch.object(torch, "compile", side_effect=RuntimeError("ptxas failed")):
                self.assertRaisesRegex(outcomes.CheckWarning, "ptxas failed", kernels.check_compile, CPU)
        else:
            self.assertRaises(outcomes.NotApplicable, kernels.check_compile, CPU)


@contextlib.contextmanager
def cuda(**answers):
    """Replaces torch.cuda functions. Each must exist in this torch, and each call must fit its real signature."""
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(cards, "count_as_cuda_does"))
        for name, answer in answers.items():
            effect = answer if callable(answer) or isinstance(answer, list) else lambda *arguments, value=answer: value
            patches.enter_context(mock.patch.object(torch.cuda, name, autospec=True, side_effect=effect))
        yield


def on_cpu(name):
    real = getattr(torch, name)
    return mock.patch.object(torch, name, lambda *arguments, **options: real(*arguments, **dict(options, device="cpu")))


def context(**card):
    return outcomes.CheckContext(
        {},
        {"cuda": "12.1", "driver_cuda": "12.4"},
        dict({"capability": "8.0", "uuid": "GPU-1", "pci_bus": "0"}, **card),
    )


class Cards(unittest.TestCase):
    def device(self, context, **changes):
        answers = {
            "is_available": True,
            "init": mock.Mock(side_effect=RuntimeError("no")),
            "device_count": 1,
            "current_device": 0,
            "get_device_name": "A100",
            "get_device_capability": (8, 0),
            "get_device_properties": types.SimpleNamespace(total_memory=8 << 30, multi_processor_count=108),
        }
        if hasattr(torch.cuda, "mem_get_info"):
            answers["mem_get_info"] = (4 << 30, 8 << 30)
        with cuda(**dict(answers, **changes)):
            return cards.check_device(context)

    def test_device(self):
        self.assertIn("8192 MiB, 108 multiprocessors", self.device(context()))
        for change in (
            {"device_count": 2},
            {"current_device": 1},
            {"get_device_capability": (7, 0)},
            {"get_device_name": ""},
            {"is_available": False},
        ):
            self.assertRaises(outcomes.Failure, self.device, context(), **change)

    @unittest.skipUnless(hasattr(torch.cuda, "mem_get_info"), "this torch cannot read the free memory")
    def test_a_full_card_is_the_hosts_fault(self):
        self.assertRaisesRegex(outcomes.HostFault, "full", self.device, context(), mem_get_info=(1 << 20, 8 << 30))

    def test_an_old_driver_is_the_hosts_fault(self):
        old = context()
        old.facts["driver_cuda"] = "11.4"
        self.assertRaisesRegex(outcomes.HostFault, "too old", self.device, old, is_available=False)

    def test_cudnn(self):
        self.assertRaises(outcomes.Failure, cards.check_cudnn, CPU)
        cudnn = torch.backends.cudnn
        with mock.patch.object(cudnn, "is_available", autospec=True), mock.patch.object(
            cudnn, "is_acceptable", autospec=True
        ):
            self.assertTrue(cards.check_cudnn(CPU))

    def test_bfloat16_only_from_capability_8(self):
        for capability, wanted in (((7, 5), False), ((8, 0), True)):
            with cuda(get_device_capability=capability), mock.patch.object(
                kernels, "compare_products", lambda device, dtypes: dtypes
            ):
                self.assertEqual("bfloat16" in cards.check_matmul(CPU), wanted)

    def test_memory(self):
        with cuda(empty_cache=None, memory_reserved=[130 << 20, 2 << 20, 9, 9, 9, 0]):
            self.assertIn("130 to 2 MiB", cards.check_memory(CPU))
            self.assertRaisesRegex(outcomes.Failure, "left all", cards.check_memory, CPU)
            self.assertRaisesRegex(outcomes.Failure, "still uses", cards.check_memory, CPU)

    def test_set_device(self):
        chosen = []
        tensor = mock.patch.object(
            torch, "ones", lambda size, device: types.SimpleNamespace(device=torch.device(device, chosen[-1]))
        )
        with tensor, cuda(device_count=2, set_device=chosen.append, current_device=[1, 0, 0]):
            self.assertTrue(cards.check_set_device(context(count=2)))
            self.assertRaisesRegex(outcomes.Failure, "after set_device", cards.check_set_device, context(count=2))

    def test_nccl(self):
        def add_up(tensors):
            total = sum(tensors)
            for tensor in tensors:
                tensor.copy_(total)

        nccl = torch.cuda.nccl
        with cuda(device_count=3), on_cpu("full"), mock.patch.object(nccl, "is_available", autospec=True):
            with mock.patch.object(nccl, "all_reduce", autospec=True, side_effect=add_up):
                self.assertTrue(cards.check_nccl(context()))
            with mock.patch.object(nccl, "all_reduce", autospec=True):
                self.assertRaisesRegex(outcomes.Failure, "not 6", cards.check_nccl, context())

    def test_what_only_the_gpu_path_touches_exists(self):
        inspect.signature(torch.cuda.amp.autocast).bind()
        if hasattr(torch, "autocast"):
            inspect.signature(torch.autocast).bind("cuda", dtype=torch.float16)
        inspect.signature(torch.cuda.amp.GradScaler).bind(init_scale=64.0, enabled=True)
        self.assertTrue(torch._C._jit_get_schemas_for_operator("aten::cudnn_convolution"))
        if torch.version.cuda:
            self.assertLessEqual({"total_memory", "multi_processor_count"}, set(dir(torch._C._CudaDeviceProperties)))
            self.assertTrue(callable(torch._C._nccl_all_reduce))
            self.assertEqual(torch._C._cuda_getDeviceCount(), 0)


if __name__ == "__main__":
    unittest.main()
