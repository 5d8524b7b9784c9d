"""Times Plait's operations on one rank beside their peers, in one run, and prints tables."""

import argparse
import ctypes
import os
from pathlib import Path


def integers(text: str) -> list[int]:
    return [int(value) for value in text.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    tables = ["linear", "matmul", "grouped", "addr", "small", "packing"]
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {tables}; all by default")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--weights", type=lambda text: text.split(","), help="rows of linear")
    parser.add_argument("-m", type=integers, help="rows of x, or the sizes of matmul")
    parser.add_argument("-n", type=int, default=4096)
    parser.add_argument("-k", type=int, default=4096)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each contender in a cell")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(tables):
        parser.error(f"unknown tables {sorted(unknown)}; there are {tables}")

    # The libraries read these as they load. OpenBLAS's idle threads would otherwise spin through
    # the next contender's turn.
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(arguments.threads)
    os.environ["OPENBLAS_THREAD_TIMEOUT"] = "20"
    # oneDNN needs a newer C++ library than the system's, which the others would load first.
    for library in Path(__file__).parents[2].glob("build/peers/onednn/lib/libstdc++.so.6"):
        ctypes.CDLL(str(library))
    import tables as printers

    for table in arguments.tables or tables:
        getattr(printers, table)(arguments)


if __name__ == "__main__":
    main()
