"""The peak memory of a process that runs one contestant and nothing else."""

import re
from pathlib import Path

from benchmarks.agreement import start
from benchmarks.catalogue import cases
from benchmarks.jobs import Job


def peak_bytes(job: Job, contestant: str) -> int:
    """Over its compilation and its first three calls, with the libraries that it loads."""
    call = start(cases()[job.case].at(job.size), contestant, job.dtype).call
    assert call is not None
    for _ in range(2):
        call()
    # Not `getrusage`, whose peak includes that of the parent process.
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])
