#!/usr/bin/env python3
"""Time `find` over a library of a thousand indexed hours, whose vectors and words are random.

It indexes a thousand files of one frame, and then fills their tables in the cache: 900 frames and
600 passages each, in the layout of models/src/pipelines/index/table.rs. Needs ffmpeg, numpy and
blake3. Run it on a quiet machine.
"""

import argparse
import json
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from blake3 import blake3
from score import ROOT, run

FRAMES, PASSAGES, WORDS = 900, 600, 15
PICTURE_DIMENSIONS, TEXT_DIMENSIONS = 768, 384


def table(source: str, count: int, dimensions: int, rng: np.random.Generator) -> bytes:
    head = [("entry", "<u4"), ("step", "<f4"), ("mean", "<f4")]
    rows = np.zeros(count, [*head, ("vector", "i1", dimensions)])
    rows["entry"], rows["step"] = np.arange(count), 1 / (74 * dimensions**0.5)
    rows["vector"] = rng.integers(-127, 128, (count, dimensions), np.int8)
    words = 0 if source == "picture" else WORDS
    terms = rng.integers(0, 2**32, (count, 1 + words), np.uint32)
    terms[:, 0] = words
    step, common = (
        3600 / count,
        {"source": source, "track": 0, "cut": True, "text": "words " * words},
    )
    times = (
        {"start": at * step, "end": (at + 1) * step, "time": (at + 0.5) * step}
        for at in range(count)
    )
    entries = json.dumps([common | it for it in times], separators=(",", ":"))
    header = struct.pack("<4If", count, count, dimensions, terms.size, dimensions**-0.5)
    return header + rows.tobytes() + terms.tobytes() + entries.encode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vlrig", type=Path, default=ROOT / "target/release/vlrig")
    parser.add_argument("--hours", type=int, default=1000)
    known = parser.parse_args()
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        seed, videos, cache = Path(name, "seed.mp4"), Path(name, "videos"), Path(name, "cache")
        inputs = ["-f", "lavfi", "-i", "color=s=64x64:r=4", "-f", "lavfi", "-i", "anullsrc"]
        subprocess.run(["ffmpeg", "-v", "error", *inputs, "-t", "0.5", seed], check=True)
        videos.mkdir()
        # Large enough that its digest is remembered, as that of an hour is.
        padding = 1 << 18
        for nth in range(known.hours):
            box = struct.pack(">I4sI", 12 + padding, b"free", nth) + bytes(padding)
            (videos / f"{nth}.mp4").write_bytes(seed.read_bytes() + box)
        vlrig = [known.vlrig, "--cache-dir", cache]
        run(*vlrig, "index", videos)

        for entry in cache.glob("v1/library/*/*"):
            old = entry.read_bytes()[32:]
            if not old.startswith(b"{"):
                shapes = (
                    ("picture", FRAMES, PICTURE_DIMENSIONS),
                    ("speech", PASSAGES, TEXT_DIMENSIONS),
                )
                new = table(*shapes[old[0] == 0], rng)
                entry.write_bytes(blake3(new, key=bytes.fromhex(entry.name)).digest() + new)

        for query in ["a white car", "the budget", "a white car", "the budget"]:
            found = run(*vlrig, "find", videos, query)
            total, load, search = (
                found["timings"][key] for key in ["total", "load_models", "search"]
            )
            print(
                f"{query}: {total:.2f} s, of which loading models {load:.2f} and scanning"
                f" {search:.2f}; {len(found['results'])} results, {found['peak_mib']} MiB"
            )


if __name__ == "__main__":
    main()
