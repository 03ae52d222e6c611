"""Converts every architecture and sample, and exits with 1 if one fails other than by a refusal."""

import argparse
import multiprocessing
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from tests.conformance.__main__ import CHEAP_COMPILATION
from tests.convert.scoring import FAIL, SUITES, summary, verdicts
from tools.pages import fill

PAGE = Path(__file__).parents[2] / "docs" / "converting.md"


def main():
    parser = argparse.ArgumentParser("python -m tests.convert", description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--jobs", type=int, default=1, help="processes (default: 1)")
    parser.add_argument("--write", action="store_true", help="put the score in the manual")
    options = parser.parse_args()
    known = SUITES[options.suite][0]
    if set(options.names) - set(known) or (options.names and options.write):
        parser.error(f"give --write or some of these names: {', '.join(known)}")
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {CHEAP_COMPILATION}"
    names = options.names or [*known]
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        results = dict(zip(names, pool.map(partial(verdicts, options.suite), names)))
    total = sum(results.values(), Counter())
    print(dict(total))
    if options.write:
        fill(PAGE, {options.suite: summary(options.suite, results)})
    return int(total[FAIL] > 0)


if __name__ == "__main__":
    sys.exit(main())
