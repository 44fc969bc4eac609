"""How busy the GPU is, by nvidia-smi."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

# Each sample describes a period before it, of up to a second.
LAG_SECONDS = 1.0


@contextlib.contextmanager
def recording(log: Path) -> Iterator[None]:
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0] or "0"
    command = ["nvidia-smi", "-i", gpu, "--query-gpu=timestamp,utilization.gpu", "-lms", "100"]
    with log.open("w") as file:
        sampler = subprocess.Popen([*command, "--format=csv,noheader,nounits"], stdout=file)
        try:
            yield
        finally:
            # An interrupt lets it flush its output.
            sampler.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                sampler.wait(3)
            sampler.kill()


def percentages(log: Path, start: float, end: float) -> list[int]:
    """The samples that describe the time between `start` and `end`."""
    samples = []
    for line in log.read_text().splitlines():
        stamp, _, percent = line.partition(", ")
        if percent.isdigit():
            taken = datetime.strptime(stamp, "%Y/%m/%d %H:%M:%S.%f").astimezone().timestamp()
            if start + LAG_SECONDS <= taken <= end:
                samples.append(int(percent))
    return samples
