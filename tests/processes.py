import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path


def run_two_processes(*args):
    """Run `python *args --rank R --coordinator ADDRESS` for both ranks, on the loopback address."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    root, environment = Path(__file__).parents[1], os.environ | {"JAX_PLATFORMS": "cpu"}
    with ExitStack() as stack:
        processes = []
        for rank in "01":
            command = [sys.executable, *args, "--rank", rank, "--coordinator", address]
            processes.append(subprocess.Popen(command, cwd=root, env=environment))
            stack.callback(processes[-1].kill)
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
