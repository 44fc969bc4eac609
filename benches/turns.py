"""Lets vlrig and its peers take turns, so that a drifting machine slows them all alike."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SAMPLE = ROOT / "tests/fixtures/sample.mp4"
CORES = len(os.sched_getaffinity(0))
# Does the work once, and gives its seconds.
Contender = Callable[[], float]


def stage(binaries: Path, *arguments: object) -> Any:
    """What benches/stage.rs prints."""
    command = [binaries / "examples/stage", *arguments]
    return json.loads(subprocess.check_output([str(part) for part in command]))


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def race(
    title: str, ours: Contender, peers: dict[str, Contender], rounds: int, target: float
) -> None:
    """Every peer runs once. The fastest then takes turns with vlrig, and the medians are compared."""
    trials = {name: run() for name, run in peers.items()}
    best = min(trials, key=lambda name: trials[name])
    pairs = [(ours(), peers[best]()) for _ in range(rounds)]
    mine, theirs = (statistics.median(side) for side in zip(*pairs))
    verdict = "met" if theirs / mine >= target else "missed"
    print(f"{title}: vlrig {mine:.3f} s, {best} {theirs:.3f} s")
    print(f"  ratio {theirs / mine:.2f}, and {target} is {verdict}")
    print(
        "  trials:",
        "; ".join(f"{name} {seconds:.3f}" for name, seconds in trials.items()),
        flush=True,
    )
