"""PyTorch's own "nccl" backend, unchanged, under allfold run --nccl."""

import importlib.util
import sys
from pathlib import Path

import harness

LOADS = """import ctypes, os, sys
sys.setdlopenflags(os.RTLD_NOW)
import torch
class Info(ctypes.Structure):
    _fields_ = [(name, ctypes.c_char_p) for name in ("file", "base", "symbol", "address")]
process, info = ctypes.CDLL(None), Info()
process.dladdr(process.ncclAllReduce, ctypes.byref(info))
print(info.file.decode())"""


class PyTorch(harness.Case):
    def setUp(self):
        found = importlib.util.find_spec("torch")
        if (
            not found
            or not Path(found.origin).with_name("lib").joinpath("libtorch_cuda.so").exists()
        ):
            self.skipTest("PyTorch for CUDA is not installed")

    def test_pytorch_loads_with_every_symbol_from_the_layer(self):
        done = self.allfold("run", "--nccl", "--", sys.executable, "-c", LOADS)
        self.assertIn("/allfold/nccl/libnccl.so.2", done.stdout)

    def test_two_ranks_on_one_gpu_run_collectives_and_train(self):
        if not Path("/dev/nvidiactl").exists():
            self.skipTest("there is no GPU")
        script = Path(__file__).with_name("pytorch_ranks.py")
        done = self.allfold(
            "run", "--nccl", "-n", "2", "--", sys.executable, script, self.folder() / "store"
        )
        print(done.stdout, done.stderr)
        self.assertEqual(done.stdout.count("all is right"), 2)


if __name__ == "__main__":
    harness.main()
