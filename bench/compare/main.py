"""The entry of ./dev compare: starts the comparison that the options name."""

import sys

import aggregate.command
import gpu.command
import host.command
import network.command
from machine import CompareError, say

COMPARISONS = {
    "--gpu": gpu.command.compare,
    "--network": network.command.compare,
    "--aggregate": aggregate.command.compare,
}


def main() -> int:
    named = (compare for option, compare in COMPARISONS.items() if option in sys.argv)
    try:
        return 0 if next(named, host.command.compare)() else 1
    except (CompareError, OSError) as error:
        say(str(error))
    except KeyboardInterrupt:
        say("interrupted")
    return 1


if __name__ == "__main__":
    sys.exit(main())
