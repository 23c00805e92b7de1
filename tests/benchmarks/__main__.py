"""Time what users call, each beside its baseline, with peak memory: python -m tests.benchmarks [GROUP or CASE ...].

Every case runs in a process of its own. Run it from the repository's root, on a quiet machine.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from tests.benchmarks.timing import group, measure

GROUPS = ("regions", "loops", "settling", "logs", "speed", "scaling", "demos", "gpu")


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=GROUPS, help=f"groups ({', '.join(GROUPS)}), or parts of cases' names"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5), help="of the regions")
    parser.add_argument("--device", default="cpu", help="of the regions")
    options = parser.parse_args()
    for name in GROUPS:
        cases = [c for c in group(name).CASES if any(n == name or (n not in GROUPS and n in c) for n in options.names)]
        if cases:
            columns = [*group(name).COLUMNS, "peak MiB"]
            print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
        for case in cases:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                print(f"| {' | '.join(pool.submit(measure, name, case, options).result())} |", flush=True)


if __name__ == "__main__":
    main()
