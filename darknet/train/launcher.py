"""Starts a command once for each device of this machine, through the part of torchrun that manages processes.

torchrun as a whole would kill a process that needs more than 30 seconds to finish its step and save, and would bury
our errors under its own tracebacks.
"""

import logging
import os
import signal
import sys

import torch
from torch.distributed.elastic import multiprocessing as elastic
from torch.distributed.elastic.utils.distributed import get_free_port

_SAVING_SECONDS = 24 * 3600  # after a signal, the processes finish their step and save, however long that takes


def _environments(count: int, mark: str) -> dict[int, dict[str, str]]:
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": get_free_port(),
        "WORLD_SIZE": count,
        "LOCAL_WORLD_SIZE": count,
    }
    shared |= {mark: os.getpid(), "OMP_NUM_THREADS": max(torch.get_num_threads() // count, 1)}
    by_rank = {rank: shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in range(count)}
    return {rank: {name: str(value) for name, value in own.items()} for rank, own in by_rank.items()}


def _wait(processes: elastic.PContext) -> int:
    try:
        result = processes.wait(period=0.1)
    except elastic.SignalException:
        if sys.platform != "win32":  # where SIGTERM would kill, and the console sends Ctrl-C to each of them
            processes.close(signal.SIGTERM, _SAVING_SECONDS)
        result = processes.wait(period=0.1)
    status = next((failure.exitcode for failure in result.failures.values()), 0) if result else 0
    return 128 - status if status < 0 else status


def launch(command: list[str], count: int, mark: str) -> int:
    """Runs the command in `count` processes, and returns the exit status of the first that fails, or 0.

    A signal asks them to save, and a second kills them. The environment variable `mark` gives each of them the id of
    this process.
    """
    logging.getLogger(elastic.api.__name__).disabled = True  # each process reports its own errors
    arguments = dict.fromkeys(range(count), tuple(command[1:]))
    no_logs = elastic.DefaultLogsSpecs(os.devnull)
    processes = elastic.start_processes("train", command[0], arguments, _environments(count, mark), no_logs)
    try:
        return _wait(processes)
    except elastic.SignalException:
        return 130
    finally:
        processes.close(timeout=0)
