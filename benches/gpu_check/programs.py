"""Runs vlrig's binaries and other programs, each within the deadline of its step."""

import contextlib
import glob
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from card_check.caches import fresh_cache
from card_check.process import Output, Process, started

from .table import Row

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
FIXTURES = ROOT / "tests" / "fixtures"


@dataclass(frozen=True)
class Step:
    name: str
    seconds: float
    rows: Callable[["Programs"], Iterator[Row]]


def show_failure(output: Output) -> None:
    if output.failure:
        print(*output.errors, sep="\n", file=sys.stderr, flush=True)


class Programs:
    def __init__(self, scratch: Path, device: str, binaries: Path) -> None:
        """`binaries` is a folder of them, or a bundle to unpack."""
        self.scratch, self.device = scratch, device
        self.deadline = 0.0
        self.warnings: list[str] = []
        self.folder = binaries.resolve()
        if binaries.is_file():
            subprocess.run(["tar", "-C", scratch, "-xf", binaries], check=True)
            self.folder = scratch / "bin"
        # CUDA's libraries come with a toolkit, or with torch's wheels.
        wheels = [found for path in sys.path for found in glob.glob(f"{path}/nvidia/*/lib")]
        inherited = os.environ.get("LD_LIBRARY_PATH", "").split(":")
        paths = [f"{scratch}/lib", *inherited, "/usr/local/cuda/lib64", *wheels]
        self.environment = os.environ | {
            "LD_LIBRARY_PATH": ":".join(filter(None, paths)),
            "VLRIG_KERNEL_SOURCES": str(ROOT / "kernels" / "cuda"),
        }

    def started(
        self, name: str, *arguments: object, **variables: str
    ) -> contextlib.AbstractContextManager[Process]:
        example = self.folder / "examples" / name
        path = example if example.is_file() else self.folder / name
        return started([path, *arguments], self.environment | variables, self.deadline)

    def binary(self, name: str, *arguments: object) -> Output:
        """Keeps its warnings: a kernel that was replaced would otherwise pass unnoticed."""
        with self.started(name, *arguments) as process:
            output = process.wait()
        show_failure(output)
        for line in output.errors:
            if line not in self.warnings and (line.startswith("warning") or not output.failure):
                self.warnings.append(line)
        return output

    def module(self, name: str, *arguments: object) -> Output:
        """One of this package's modules, as a process that frees the device after."""
        path = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1"}
        command = [sys.executable, "-m", f"gpu_check.{name}", *arguments]
        with started(command, environment, self.deadline) as process:
            output = process.wait()
        show_failure(output)
        return output

    def vlrig(self, device: str, *arguments: object) -> Output:
        """With the kernels as an earlier process compiled them, but none of its results."""
        common = ["--json", "--offline", "--cache-dir", fresh_cache(self.scratch)]
        # The CPU is the reference, also where it would choose bf16.
        common += ["--precision", "f32"] if device == "cpu" else []
        return self.binary("vlrig", *arguments, *common, "--device", device)

    def ask(self, device: str, *arguments: object) -> Output:
        return self.vlrig(device, "ask", *arguments)
