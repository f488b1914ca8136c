"""Builds the PyTorch backend ahead of its first use, and prints where it is kept."""

import argparse
import sys

from allfold.torch import build


def main() -> None:
    argparse.ArgumentParser(prog="python -m allfold.torch", description=__doc__).parse_args()
    try:
        print(build.load().__file__)
    except (build.BuildError, ImportError) as error:
        sys.exit(str(error))


main()
