"""Upload a 150 MB TIFF: the memory that reducing it takes, and how the gateway answers meanwhile.

python -m benchmarks.images
"""

import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.gateway import ask, gateway_process
from tests.support.listings.artwork import landscape
from tests.support.listings.workbench import answer, seeing, settled, upload
from tests.support.upstream import Scripted

TARGET_MB = 200


def peak_mb(process: psutil.Process) -> float:
    """The kernel's own high-water mark, which sampling cannot miss. Linux only."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, Scripted(answer()) as upstream:
        tiff = Path(folder, "print.tif")
        landscape().resize(8).tiffsave(str(tiff))
        with gateway_process(folder, deployments={"vision": seeing(upstream)}) as gateway:
            server = psutil.Process(gateway.process.pid)
            upload(gateway)
            settled(gateway)
            gateway.chat(ask())
            before, reducer, waits = server.memory_info().rss / 1e6, 0.0, []
            began = time.monotonic()
            with tiff.open("rb") as file, ThreadPoolExecutor() as pool:
                sending = pool.submit(upload, gateway, tiff.name, file)
                while not sending.done():
                    asked = time.monotonic()
                    gateway.chat(ask()).raise_for_status()
                    waits.append((time.monotonic() - asked) * 1000)
                    with suppress(psutil.Error, OSError, IndexError):
                        for child in server.children():
                            if "cabida.workers" in " ".join(child.cmdline()):
                                reducer = max(reducer, peak_mb(child))
                    time.sleep(0.01)
            seconds, piece = time.monotonic() - began, settled(gateway)[-1]
            after = server.memory_info().rss / 1e6
        print(f"{tiff.stat().st_size / 1e6:.0f} MB TIFF sent and reduced in {seconds:.1f} s")
    print(f"reducer's peak: {reducer:.0f} MB (target: under {TARGET_MB})")
    print(f"gateway: {before:.0f} MB before, {after:.0f} MB after")
    median = statistics.median(waits)
    print(f"{len(waits)} requests meanwhile: median {median:.0f} ms, slowest {max(waits):.0f} ms")
    return int(piece["status"] != "valid" or not 0 < reducer < TARGET_MB)


if __name__ == "__main__":
    sys.exit(main())
