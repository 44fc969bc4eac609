#!/usr/bin/env python3
"""Time one retrieval question in vlrig and in transformers, as whole processes with empty caches.

Both get the same frames and threads, and take turns. A last run gives vlrig the video ten times
over, to show what length does to memory. Run it with the Python that has transformers, on a
quiet machine.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mib: float
    result: Any


def measure(*command: object) -> Run:
    started = time.perf_counter()
    with subprocess.Popen([str(part) for part in command], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return Run(time.perf_counter() - started, usage.ru_maxrss / 1024, json.loads(output))


def report(name: str, runs: list[Run]) -> float:
    seconds = statistics.median(run.seconds for run in runs)
    each = ", ".join(f"{run.seconds:.1f}" for run in runs)
    print(f"{name:24} {seconds:5.1f} s ({each}), peak {max(r.peak_mib for r in runs):.0f} MiB")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("question")
    parser.add_argument("--option", action="append", default=[])
    parser.add_argument("--vlrig", type=Path, default=HERE.parent / "target/release/vlrig")
    for name, default in (("frames", 4), ("pool", 48), ("threads", 2), ("rounds", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    options = [f"({letter}) {text}" for letter, text in zip("ABCD", args.option)]
    shared = ["--threads", args.threads, "--max-tokens", 16]

    def vlrig(video: Path, cache: Path) -> Run:
        flags = ["--harness", HERE / "peer_frames.js", "--frames", args.frames, "--pool", args.pool]
        flags += [f"--option={text}" for text in args.option]
        flags += ["--device", "cpu", "--cache-dir", cache, "--json"]
        return measure(args.vlrig, "ask", video, args.question, *flags, *shared)

    probe = ["ffprobe", "-v", "error", "-show_entries", "format=duration", "-of", "csv=p=0"]
    index_fps = args.pool / float(subprocess.check_output([*probe, args.video]))
    ours, peers = [], []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for index in range(args.rounds):
            # The peer keeps its index beside the video.
            video = scratch / f"{index}{args.video.suffix}"
            shutil.copy(args.video, video)
            ours.append(vlrig(video, scratch / f"cache-{index}"))
            question = "\n".join([args.question, *options])
            flags = ["-k", args.frames, "--index-fps", index_fps, *shared]
            peers.append(
                measure(sys.executable, HERE / "peer_pipeline.py", video, question, *flags)
            )
        longer = scratch / f"longer{args.video.suffix}"
        loop = ["-stream_loop", "9", "-i", args.video, "-c", "copy", longer]
        subprocess.run(["ffmpeg", "-v", "error", *loop], check=True)
        long_run = vlrig(longer, scratch / "cache-longer")

    ratio = report("transformers", peers) / report("vlrig", ours)
    report("vlrig, ten times longer", [long_run])
    print(f"vlrig is {ratio:.2f} times as fast")
    mine, theirs = ours[-1].result, peers[-1].result
    print("vlrig       ", repr(mine["reply"]), mine["calls"][0]["frame_times"])
    print("transformers", repr(theirs["text"]), theirs["frames_s"])
    print("vlrig       ", {name: round(value, 2) for name, value in mine["timings"].items()})
    print("transformers", {name: stage["wall_s"] for name, stage in theirs["stages"].items()})


if __name__ == "__main__":
    main()
