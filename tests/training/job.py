"""Trains a small transformer in every parallel style, on allfold and, on the CPU, on Gloo too."""

import argparse
import importlib
import json
import multiprocessing
import os
import sys
import tempfile
from multiprocessing.connection import wait
from pathlib import Path


def be_rank(backend, rank, folder, options):
    losses = importlib.import_module("rank").run(backend, rank, folder / "store", options)
    (folder / f"{rank}.json").write_text(json.dumps(losses))


def run_ranks(backend, options):
    """Each backend has its own processes, since DTensor's caches outlive a process group."""
    with tempfile.TemporaryDirectory() as name:
        folder, running = Path(name), {}
        for rank in range(options.ranks):
            process = multiprocessing.get_context("fork").Process(
                target=be_rank, args=(backend, rank, folder, options), daemon=True
            )
            process.start()
            running[process.sentinel] = rank, process
        while running:
            rank, process = running.pop(wait(list(running))[0])
            process.join()
            if process.exitcode != 0:
                sys.exit(f"FAIL on {backend}: rank {rank} ended with status {process.exitcode}")
        return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(options.ranks)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("styles", nargs="*", help="parts of the names of styles (default: all)")
    parser.add_argument("--ranks", type=int, choices=[2, 4], default=4)
    parser.add_argument("--timeout", type=int, default=100, help="of a call, in seconds")
    parser.add_argument("--expandable", action="store_true", help="use expandable CUDA segments")
    options = parser.parse_intermixed_args()
    sys.stdout.reconfigure(line_buffering=True)
    sys.path.append(str(Path(__file__).resolve().parents[2] / "bench/layers"))
    os.environ.update(ALLFOLD_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    if options.expandable:
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    if options.device == "cuda":
        # Gloo lacks calls on CUDA tensors, and an import that touched CUDA would spoil the fork.
        run_ranks("allfold", options)
        print("every style has the losses of a single process")
        return
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    rank = importlib.import_module("rank")  # Once for all processes: it takes longer than the rest.
    for ours, gloos in zip(run_ranks("allfold", options), run_ranks("gloo", options), strict=True):
        for style, losses in gloos.items():
            rank.assert_same(ours[style], losses)
    print("every style has the losses of a single process, and those on Gloo")


if __name__ == "__main__":
    main()
