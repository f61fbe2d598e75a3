"""A full disk for some processes alone: no file of theirs can be written to."""

from contextlib import contextmanager, suppress

import psutil

from tests.support.gateway import CABIDA

PIPED_CABIDA = ["bash", "-c", 'exec "$@" > >(cat) 2>&1', "-", *CABIDA]
"""Its log goes through a pipe, which still takes it."""


@contextmanager
def full_disk(*processes):
    def limit(size):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (size, -1))

    limit(0)
    try:
        yield
    finally:
        limit(-1)
