"""Runs a process, and measures it."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple


class Measured(NamedTuple):
    seconds: float
    gigabytes: float
    code: int
    printed: str


def measure(*arguments, folder=None, most_gigabytes=None, most_seconds=None):
    """Python with these arguments, from start to exit, and its peak memory. The caps are on data and CPU time."""

    def cap():
        for kind, most in (
            (resource.RLIMIT_DATA, most_gigabytes and most_gigabytes * 2**30),
            (resource.RLIMIT_CPU, most_seconds),
        ):
            if most:
                resource.setrlimit(kind, (most, most))

    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, preexec_fn=cap)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        return Measured(seconds, usage.ru_maxrss / 2**20, os.waitstatus_to_exitcode(status), output.read())


def succeed(*arguments, folder=None):
    done = measure(*arguments, folder=folder)
    if done.code:
        sys.exit(f"{arguments} failed:\n{done.printed}")
    return done
