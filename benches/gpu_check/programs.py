"""Runs vlrig's binaries and other programs, each within the deadline of its step."""

import contextlib
import glob
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .table import Row

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
FIXTURES = ROOT / "tests" / "fixtures"


class StepError(Exception):
    """A step cannot give its rows."""


@dataclass(frozen=True)
class Step:
    name: str
    seconds: float
    rows: Callable[["Programs"], Iterator[Row]]


@dataclass(frozen=True)
class Output:
    text: str
    errors: list[str]
    # As time.time() gives it. A process may live on for seconds, freeing the device.
    written_at: float
    failure: str | None

    def json(self) -> Any:
        if self.failure:
            raise StepError(self.failure)
        return json.loads(self.text)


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

    def run(self, *command: object, environment: dict[str, str] | None = None) -> Output:
        seconds = self.deadline - time.monotonic()
        if seconds <= 0:
            raise StepError("no time was left for it")
        # Files, because a pipe stays open for as long as a process is stuck in the driver.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            arguments = [str(part) for part in command]
            process = subprocess.Popen(arguments, env=environment, stdout=out, stderr=err)
            try:
                status = process.wait(seconds)
                failure = f"exit status {status}" if status else None
            except subprocess.TimeoutExpired:
                process.kill()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(3)
                failure = f"stopped at its deadline, after {seconds:.0f} s"
            out.seek(0)
            err.seek(0)
            text, errors = (file.read().decode(errors="replace") for file in (out, err))
            written_at = os.fstat(out.fileno()).st_mtime
        lines = [line for line in errors.splitlines() if line.strip()]
        if failure and lines:
            print(errors, file=sys.stderr, flush=True)
            causes = [line for line in lines if line.lower().startswith("error")] or lines[-1:]
            failure += f"; {causes[0]}"
        return Output(text, lines, written_at, failure)

    def binary(self, name: str, *arguments: object) -> Output:
        """Keeps its warnings: a kernel that was replaced would otherwise pass unnoticed."""
        example = self.folder / "examples" / name
        path = example if example.is_file() else self.folder / name
        output = self.run(path, *arguments, environment=self.environment)
        for line in output.errors:
            if line not in self.warnings and (line.startswith("warning") or not output.failure):
                self.warnings.append(line)
        return output

    def module(self, name: str, *arguments: object) -> Any:
        """What one of this package's modules prints, as a process that frees the device after."""
        path = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1"}
        command = [sys.executable, "-m", f"gpu_check.{name}", *arguments]
        return self.run(*command, environment=environment).json()

    def ask(self, device: str, *arguments: object) -> Output:
        common = ["ask", "--json", "--no-cache", "--offline", "--device", device]
        return self.binary("vlrig", *common, *arguments)
