"""Times fvjp, jitted JAX and PyTorch in turns. docs/speed.md gives the method."""

import argparse
import sys
import time
import traceback
from collections.abc import Iterator

from rich.console import Console

from benchmarks import load
from benchmarks.jobs import PEERS, Failure, Job, Row, Settings
from benchmarks.report import page, summary, tables
from benchmarks.worker import Worker

DTYPES = ("float32", "bfloat16")


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="a case or its start, a group, or a file")
    add("--list", action="store_true", help="name the cases, the groups and the files")
    add("--dtype", nargs="+", choices=DTYPES, default=DTYPES)
    sizes = "large, small or single for a model, 1, 2 or 3 for an op, and gpu or tiny for any"
    add("--size", nargs="+", default=[], help=sizes)
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="whom to time beside fvjp")
    allocators = "kept reuses freed pages, and default is glibc's as it comes"
    add("--allocator", nargs="+", choices=["kept", "default"], default=["kept"], help=allocators)
    add("--turns", type=int, choices=range(1, 100), metavar="N", help="turns for each contestant")
    add("--busy", action="store_true", help="time even on a busy machine, as a trial")
    add("--write", action="store_true", help="store the figures and rewrite docs/speed.md")
    add("--missing", action="store_true", help="skip what is stored, and sum up all of it")
    options = parser.parse_args(arguments)
    lacks_peers = {*options.peers} != {*PEERS} and options.size != ["gpu"]
    if options.write and (options.busy or "tiny" in options.size or lacks_peers):
        parser.error("--write publishes figures, so it takes no --busy, --peers or --size tiny")
    return options


def _measured(
    worker: Worker, jobs: list[Job], settings: Settings, failures: list[str]
) -> Iterator[Row]:
    for number, job in enumerate(jobs, 1):
        start = time.perf_counter()
        try:
            row = worker("benchmarks.compare:measure", job, settings)
            for contestant in row.get("peak", ()):
                # A heap that never shrinks would show how its blocks happened to fall.
                with Worker("default") as alone:
                    row["peak"][contestant] = alone("benchmarks.peak:peak_bytes", job, contestant)
        except Exception as error:  # One case must not cost the rest of a long run.
            if not isinstance(error, Failure):
                traceback.print_exc()
            failures.append(f"{job}: {error}")
            print(failures[-1], file=sys.stderr)
            if isinstance(error, load.Busy):
                load.wait_until_idle(120)
            continue
        took = f"[{number}/{len(jobs)}, {time.perf_counter() - start:.0f} s]"
        print(f"{took} {job}: {tables.milliseconds(row)}", file=sys.stderr)
        yield row


def run(options: argparse.Namespace) -> list[str]:
    """Measures and prints. Returns what went wrong."""
    settings = Settings(tuple(options.peers), options.turns, options.busy)
    if not options.busy:
        load.wait_until_idle(2)
    rows: dict[Job, Row] = {}
    failures: list[str] = []
    for allocator in options.allocator:
        with Worker(allocator) as worker:
            selection = options.cases, options.size, options.dtype, allocator
            if not (jobs := worker("benchmarks.catalogue:plan", *selection)):
                raise Failure("None of these cases has that size and dtype.")
            machine = worker("benchmarks.machine:describe")
            platform = worker("benchmarks.machine:platform_name")
            if options.write and "gpu" in options.size and platform != "gpu":
                raise Failure("JAX finds no GPU, so there are no figures of that size to store.")
            store = page.Store(platform, machine)
            if options.missing:
                rows |= {job: row for job, row in store.rows().items() if job in jobs}
            for row in _measured(worker, [j for j in jobs if j not in rows], settings, failures):
                rows[Job.of(row)] = row
                if options.write:  # One by one, so that a run that is cut short keeps what it has.
                    store.add(row)
    if options.write:
        page.rewrite()

    console = Console(width=None if sys.stdout.isatty() else 200, markup=False, highlight=False)
    console.print(machine)
    every = [*rows.values()]
    for title, table in (tables.by_group(every) | {"in all": summary.means(every)}).items():
        if table.rows:
            console.print(title, table)
    return failures


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    try:
        if options.list:
            with Worker("default") as worker:
                print(worker("benchmarks.catalogue:listing"))
        elif failures := run(options):
            raise Failure("\n".join(["Not measured:", *failures]))
    except Failure as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main()
