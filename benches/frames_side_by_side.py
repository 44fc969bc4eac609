#!/usr/bin/env python3
"""Time sparse and dense sampling of an hour of 1080p H.264 in vlrig, torchcodec and decord.

Each opens the file and decodes the same frames to RGB at 640 x 360, on all cores. A peer is tried
with one decoder that has all the threads, and with a decoder for each core. The hour repeats 50 s of
the footage, enlarged and with some grain. Needs ffmpeg.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torchcodec.decoders import VideoDecoder
from torchcodec.transforms import Resize
from turns import CORES, ROOT, SAMPLE, race, stage, timed

# After torch, whose loading it otherwise breaks.
import decord  # isort: skip

FPS, FRAMES, WIDTH, HEIGHT = 30, 108_000, 640, 360
TARGET = 1.2
# A decoder's frames at some indices, given a file and a number of threads.
Sampler = Callable[[Path, int, list[int]], Any]


def make_hour(footage: Path, interval: int, path: Path) -> None:
    ffmpeg, part = (
        ["ffmpeg", "-v", "error", "-y", "-stream_loop", "-1"],
        path.with_suffix(".part.mp4"),
    )
    filters = f"fps={FPS},noise=alls=6:allf=t,scale=1920:1080,format=yuv420p"
    encode = ["-an", "-vf", filters, "-frames:v", "1500", "-c:v", "libx264", "-preset", "veryfast"]
    encode += [
        "-b:v",
        "4M",
        "-x264-params",
        f"keyint={interval}:scenecut=0",
        "-colorspace",
        "bt709",
    ]
    subprocess.run([*ffmpeg, "-i", str(footage), *encode, str(part)], check=True)
    repeat = ["-c", "copy", "-frames:v", str(FRAMES)]
    subprocess.run([*ffmpeg, "-i", str(part), *repeat, str(path)], check=True)


def with_torchcodec(video: Path, threads: int, indices: list[int]) -> Any:
    options = {"seek_mode": "approximate", "transforms": [Resize((HEIGHT, WIDTH))]}
    return (
        VideoDecoder(video, num_ffmpeg_threads=threads, **options)
        .get_frames_at(indices)
        .data.numpy()
    )


def with_decord(video: Path, threads: int, indices: list[int]) -> Any:
    reader = decord.VideoReader(str(video), width=WIDTH, height=HEIGHT, num_threads=threads)
    return reader.get_batch(indices).asnumpy()


def compare(args: argparse.Namespace, title: str, video: Path, indices: list[int]) -> None:
    means: dict[str, list[float]] = {}

    def ours() -> float:
        result = stage(args.binaries, "frames", video, WIDTH, *indices)
        means["vlrig"] = result["means"]
        return float(result["seconds"])

    def peer(sample: Sampler, decoders: int) -> float:
        shares = [share.tolist() for share in np.array_split(indices, decoders)]
        batches: list[Any] = []
        with ThreadPoolExecutor(decoders) as pool:
            decode = partial(sample, video, CORES // decoders)
            seconds = timed(lambda: batches.extend(pool.map(decode, shares)))
        means[sample.__name__] = [frame.mean() for batch in batches for frame in batch]
        return seconds

    peers: dict[str, Callable[[], float]] = {
        f"{name} x {decoders}": partial(peer, sample, decoders)
        for name, sample in [("torchcodec", with_torchcodec), ("decord", with_decord)]
        for decoders in {1, CORES}
    }
    race(title, ours, peers, args.rounds, TARGET)
    gaps = {name: np.abs(np.subtract(it, means["vlrig"])).max() for name, it in means.items()}
    print(f"  the frames' mean levels differ by at most {max(gaps.values()):.1f} of 255")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("footage", nargs="?", type=Path, default=SAMPLE)
    parser.add_argument("--binaries", type=Path, default=ROOT / "target/release")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the hours, 4 GB")
    parser.add_argument("--sparse", type=int, default=40, help="frames from all over the hour")
    parser.add_argument("--dense", type=int, default=200, help="frames in a row, two a second")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    sparse = np.random.default_rng(0).choice(FRAMES, args.sparse, replace=False)
    dense = FRAMES // 2 + 7 + FPS // 2 * np.arange(args.dense)
    with tempfile.TemporaryDirectory() as scratch:
        for interval in (60, 250):
            video = (args.keep or Path(scratch)) / f"hour-{interval}.mp4"
            if not video.exists():
                make_hour(args.footage, interval, video)
            for name, indices in [("sparse", sparse), ("dense", dense)]:
                title = f"{len(indices)} {name} frames, a keyframe every {interval}"
                compare(args, title, video, sorted(indices.tolist()))


if __name__ == "__main__":
    main()
