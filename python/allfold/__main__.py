"""The allfold command, for pip's launcher and for `python -m allfold`."""

import os
import signal
import sys

from allfold import paths


def main() -> None:
    # Python ignores these, and the command and its ranks would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(paths.COMMAND, ["allfold", *sys.argv[1:]])


if __name__ == "__main__":
    main()
