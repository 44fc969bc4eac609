"""A card that benches/dry-run simulates."""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .card import Card
from .process import Process, require, started

DRY_RUN = Path(__file__).resolve().parents[1] / "dry-run"


@dataclass(kw_only=True)
class SimulatedCard(Card):
    gib: float
    time_scale: float
    deadline: float

    @contextlib.contextmanager
    def launch(self, arguments: list[object], variables: dict[str, str]) -> Iterator[Process]:
        path = self.new_folder() / "report.json"
        ours = {"DRY_TIME_SCALE": str(self.time_scale), "DRY_REPORT": str(path), "DRY_PIN": "0"}
        command = [DRY_RUN, f"{self.gib:g}", *arguments]
        with started(command, os.environ | ours | variables, self.deadline) as process:
            yield process
            output = process.wait()
        require(path.exists(), output.failure or "the stand-in driver wrote no report")
        self.report = json.loads(path.read_text())
        self.peak_bytes = max(self.peak_bytes or 0, self.report["peak_bytes"])
        refused = [line for line in output.errors if line.startswith("dry-run: refused")]
        require(not self.report["refusals"], "".join(refused[:1]) or "the driver refused a call")
