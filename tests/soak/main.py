"""Makes seeded random calls under faults, and checks every result: see docs/testing.md."""

import argparse
import contextlib
import secrets
import shutil
import sys
import tempfile
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools"))

from campaign import Campaign
from ledger import BrokenPromiseError
from site_of_job import Loopback, Namespaces, Site

from cluster import ClusterError, UnavailableError
from cluster.layout import parse_delay
from job import CancelledError, Setup

MODES = ("error", "survive")
PROGRESS_SECONDS = 30


def word(text: str) -> str:
    return text.strip().lower()


def natural(text: str) -> int:
    if not (text.strip().isdecimal() and int(text) < 2**63):
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number from 0 to 2^63 - 1')
    return int(text)


def heartbeat(text: str) -> float:
    with contextlib.suppress(ClusterError):
        if (seconds := parse_delay(text)) >= 0.3:
            return seconds
    raise argparse.ArgumentTypeError(f'"{text}" is not a time from 300ms to 10s')


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    add = parser.add_argument
    add("--seed", type=natural, default=secrets.randbelow(10**6), help="default: a random one")
    add("--faults", type=natural, default=1000, metavar="N", help="default: 1000")
    add("--mode", type=word, choices=MODES, help="ALLFOLD_ON_FAILURE; default: a job of each")
    add("--heartbeat", type=heartbeat, default=0.5, metavar="TIME", help="default: 500ms")
    add("--loopback", action="store_true", help="make no cluster, and only kill and stop")
    add("--build", type=Path, required=True, help=argparse.SUPPRESS)
    return parser.parse_args()


def make_site(options: argparse.Namespace) -> Site:
    if not options.loopback:
        try:
            return Namespaces()
        except UnavailableError as error:
            print(f"soak: {error}; so there are only kills and stops, on loopback")
            options.loopback = True
    return Loopback()


def run_all(campaigns: dict[str, Campaign], cancelled: threading.Event) -> list[str]:
    """Returns what went wrong."""
    with ThreadPoolExecutor() as pool:
        runs = {pool.submit(campaign.run): mode for mode, campaign in campaigns.items()}
        try:
            while wait(runs, PROGRESS_SECONDS, FIRST_EXCEPTION).not_done:
                if any(run.done() and run.exception() for run in runs):
                    break
                done = sum(campaign.struck.total() for campaign in campaigns.values())
                print(f"soak: {done} faults so far", flush=True)
        finally:
            cancelled.set()
    failures = []
    for run, mode in runs.items():
        try:
            run.result()
        except CancelledError:
            pass
        except (BrokenPromiseError, ClusterError) as error:
            failures.append(f"With ALLFOLD_ON_FAILURE={mode}:\n{error}")
    return failures


def main() -> int:
    options = parse()
    modes = [options.mode] if options.mode else MODES
    logs, cancelled = Path(tempfile.mkdtemp(prefix="allfold-soak-")), threading.Event()
    print(f"soak: {options.faults} faults with seed {options.seed}", flush=True)
    start = time.monotonic()
    with contextlib.ExitStack() as stack:
        campaigns = {}
        for index, mode in enumerate(modes):
            (logs / mode).mkdir()
            setup = Setup(
                options.build.resolve(),
                logs / mode,
                options.seed,
                options.heartbeat,
                mode == "survive",
                cancelled,
            )
            site = stack.enter_context(contextlib.closing(make_site(options)))
            campaigns[mode] = Campaign(site, setup, (options.faults + index) // len(modes))
        failures = run_all(campaigns, cancelled)
    if failures:
        print(*failures, f"soak: FAILED with seed {options.seed}; logs are in {logs}", sep="\n")
        return 1
    shutil.rmtree(logs)
    for mode, campaign in campaigns.items():
        print(f"ALLFOLD_ON_FAILURE={mode}")
        for counts in (campaign.struck, campaign.totals):
            print("  " + ", ".join(f"{name} {count}" for name, count in sorted(counts.items())))
        print(*(f"  {finding}" for finding in campaign.findings), sep="\n")
    print(f"soak: passed {options.faults} faults in {time.monotonic() - start:.0f} s")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
