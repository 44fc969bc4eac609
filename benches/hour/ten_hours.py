#!/usr/bin/env python3
"""Compare the peak memory of indexing ten hours with that of one, from make_hour.py's hour.

Both get a sound track of continuous speech. Further arguments, such as --speech-model, go to vlrig.
Needs ffmpeg.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from score import ROOT, run

SPEECH = ROOT / "tests/fixtures/speech/long.opus"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hour", type=Path, help="the folder that make_hour.py wrote")
    parser.add_argument("--vlrig", type=Path, default=ROOT / "target/release/vlrig")
    parser.add_argument(
        "--once", action="store_true", help="show the hour's picture once instead of repeating it"
    )
    known, others = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        sound, video = Path(name, "speech.m4a"), Path(name, "long.mp4")
        subprocess.run(["ffmpeg", "-v", "error", "-i", SPEECH, sound], check=True)
        peaks = {}
        for hours in [10, 1]:
            repeat = ["-stream_loop", "-1"]
            picture = [] if known.once else repeat
            inputs = [*picture, "-i", known.hour / "hour.mp4", *repeat, "-i", sound]
            streams = ["-map", "0:v", "-map", "1:a", "-c", "copy", "-t", str(3600 * hours)]
            subprocess.run(["ffmpeg", "-v", "error", "-y", *inputs, *streams, video], check=True)
            indexed = run(
                known.vlrig, *others, "--cache-dir", Path(name, str(hours)), "index", video
            )
            file, seconds = indexed["files"][0], indexed["timings"]["total"]
            peaks[hours] = indexed["peak_mib"]
            print(
                f"{hours} h: {file['frames']} frames, {file['speech_passages']} passages, {seconds:.0f} s, {peaks[hours]} MiB",
                flush=True,
            )
        print(f"Ten hours took {peaks[10] / peaks[1] - 1:.1%} more memory")


if __name__ == "__main__":
    main()
