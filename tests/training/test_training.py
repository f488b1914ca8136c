"""Runs the training job, and the example that fine-tunes a language model."""

import importlib.util
import os
import re
import sys
from pathlib import Path

import harness

JOB = Path(__file__).with_name("job.py")
ENVIRONMENT = {
    "TORCH_EXTENSIONS_DIR": os.environ.get("TORCH_EXTENSIONS_DIR", f"{harness.BUILD}/torch-cache"),
    "ALLFOLD_IFNAME": "lo",
}


class Training(harness.Case):
    def setUp(self):
        if not importlib.util.find_spec("torch"):
            self.skipTest("PyTorch is not installed")

    def python(self, *arguments):
        output = self.execute(sys.executable, *arguments, env=ENVIRONMENT).stdout
        print(output, end="")
        return output

    def train_on_gpu(self, *options):
        import allfold

        if not allfold.devices():
            self.skipTest("there is no GPU, or the build has no kernels")
        self.assertIn("losses of a single process", self.python(JOB, "cuda", *options))

    def test_every_style_has_the_losses_of_gloo_and_of_one_process(self):
        self.assertIn("and those on Gloo", self.python(JOB, "cpu"))

    def test_every_style_has_the_losses_of_one_process_on_cuda(self):
        self.train_on_gpu()

    def test_expandable_segments_change_no_loss(self):
        self.train_on_gpu("--expandable")

    def test_the_example_learns_a_sentence_that_only_another_rank_saw(self):
        if not importlib.util.find_spec("transformers"):
            self.skipTest("transformers is not installed; with it, this test downloads 350 MB")
        launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        example = harness.SOURCE / "examples/finetune.py"
        output = self.python(*launcher, "--nproc-per-node=2", example)
        losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
        self.assertLess(losses[-1], losses[0] / 5)
        self.assertIn("Our ferry leaves when the baker has finished singing", output)


harness.main()
