#!/usr/bin/env python3
"""Score the default harness and `find` on an hour from make_hour.py, and time its index.

The cache starts empty. Further arguments, such as --device, go to vlrig. Run it on a quiet machine.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
FINDABLE = {"subject", "inset", "speech", "subtitle"}
SAMPLED_FRAMES = 48
EMBED_ALONE = f"""import {{ embed }} from "vlrig";
export async function answer({{ media: [video] }}) {{
  await embed(video.frames([...Array({SAMPLED_FRAMES}).keys()]));
  return "";
}}
"""


def run(*command: object) -> dict[str, Any]:
    """The command's JSON, with its peak memory added as `peak_mib`."""
    with subprocess.Popen([*map(str, command), "--json"], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, process.args)
    return {**json.loads(output), "peak_mib": usage.ru_maxrss // 1024}


def time_alone(vlrig: list[object], video: Path, frames: int, scratch: Path) -> float:
    """The models' own seconds for `frames` embeddings and the transcript, with nothing beside them."""
    (scratch / "embed.js").write_text(EMBED_ALONE)
    embedded = run(*vlrig, "ask", video, "?", "--harness", scratch / "embed.js", "--no-cache")
    heard = run(*vlrig, "transcribe", video, "--no-cache")["timings"]
    each: float = embedded["timings"]["embed"] / SAMPLED_FRAMES
    print(f"Alone: {each:.3f} s a frame, and {heard['transcribe']:.1f} s in the speech model")
    return float(each * frames + heard["transcribe"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hour", type=Path, help="the folder that make_hour.py wrote")
    parser.add_argument("--vlrig", type=Path, default=ROOT / "target/release/vlrig")
    parser.add_argument("--keep", type=Path, help="a folder for the cache and the run")
    parser.add_argument("--time", action="store_true", help="compare with the models alone")
    known, others = parser.parse_known_args()
    video, questions = known.hour / "hour.mp4", known.hour / "hour.jsonl"
    rows = {row["id"]: row for row in map(json.loads, questions.read_text().splitlines())}
    with tempfile.TemporaryDirectory() as name:
        scratch = known.keep or Path(name)
        vlrig = [known.vlrig, *others, "--cache-dir", scratch / "cache"]
        indexed = run(*vlrig, "index", video)
        frames, seconds = indexed["files"][0]["frames"], indexed["timings"]["total"]
        print(f"Index: {frames} frames, {seconds:.0f} s, {indexed['peak_mib']} MiB", flush=True)
        if known.time:
            alone = time_alone([known.vlrig, *others], video, frames, scratch)
            print(f"The index took {seconds / alone:.2f} times as long", flush=True)

        found: Counter[str] = Counter()
        for row in rows.values():
            if row["tags"][0] in FINDABLE:
                start, end = row["evidence"]
                spans = run(*vlrig, "find", video, row["about"], "--top", 3)["results"]
                found[row["tags"][0]] += any(start <= span["time"] < end for span in spans)
        print(f"Found among the first three: {found.total()}, {dict(found)}", flush=True)

        run(*vlrig, "eval", questions, "--out", scratch / "run")
        shown: Counter[str] = Counter()
        right: Counter[str] = Counter()
        for item in map(json.loads, (scratch / "run/items.jsonl").read_text().splitlines()):
            (start, end), (kind,) = rows[item["id"]]["evidence"], rows[item["id"]]["tags"]
            # Each answer is written on a picture, so quoted words do not count here.
            times = [time for call in item["calls"] for time in call["frame_times"]]
            shown[kind] += any(start <= time < end for time in times)
            right[kind] += item["score"] == 1
        print(f"A frame of the evidence was shown: {shown.total()}, {dict(shown)}")
        print(f"Right: {right.total()}, {dict(right)}")


if __name__ == "__main__":
    main()
