"""The `plait` command, which is a native program inside the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, and a program that it becomes would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    program = Path(__file__).parent / "bin" / "plait"
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
