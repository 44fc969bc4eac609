#!/usr/bin/env python3
"""Compare the peak memory of indexing an hour from make_hour.py with that of ten such hours.

Both get a sound track of continuous speech. Further arguments, such as --speech-model, go to vlrig.
Needs ffmpeg and espeak-ng.
"""

import argparse
import itertools
import json
import subprocess
import tempfile
from pathlib import Path

from score import ROOT, run

SENTENCES = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hour", type=Path, help="the folder that make_hour.py wrote")
    parser.add_argument("--vlrig", type=Path, default=ROOT / "target/release/vlrig")
    known, others = parser.parse_known_args()
    script = json.loads(Path(__file__).with_name("script.json").read_text())
    lines = [
        form.format(topic)
        for form, topic in itertools.product(script["sentences"], script["topics"])
    ]
    with tempfile.TemporaryDirectory() as name:
        voice, sound, video = (Path(name, file) for file in ["voice.wav", "voice.m4a", "long.mp4"])
        subprocess.run(
            ["espeak-ng", "-v", "en-us", "-s", "140", "-w", voice, " ".join(lines[:SENTENCES])],
            check=True,
        )
        subprocess.run(["ffmpeg", "-v", "error", "-i", voice, sound], check=True)
        peaks = []
        for hours in [1, 10]:
            inputs = [
                "-stream_loop",
                "-1",
                "-i",
                known.hour / "hour.mp4",
                "-stream_loop",
                "-1",
                "-i",
                sound,
            ]
            streams = ["-map", "0:v", "-map", "1:a", "-c", "copy", "-t", str(3600 * hours)]
            subprocess.run(["ffmpeg", "-v", "error", "-y", *inputs, *streams, video], check=True)
            indexed = run(known.vlrig, *others, "--cache-dir", Path(name, "cache"), "index", video)
            file, seconds = indexed["files"][0], indexed["timings"]["total"]
            peaks.append(indexed["peak_mib"])
            print(
                f"{hours} h: {file['frames']} frames, {file['speech_passages']} passages, {seconds:.0f} s, {peaks[-1]} MiB",
                flush=True,
            )
        print(f"Ten hours took {peaks[1] / peaks[0] - 1:.1%} more memory")


if __name__ == "__main__":
    main()
