#!/usr/bin/env python3
"""Time SAM in vlrig and in transformers on the CPU, with the same threads, taking turns.

Each outlines a first box in a picture, then a second, then 16 at once, in f32, from the file to
masks of the picture's size. Both encode the picture only for the first. transformers' model is
loaded and warm, while vlrig is a new process each time, whose loading is not counted.
Run it with the Python that has transformers, on a quiet machine.
"""

import argparse
import json
import statistics
import subprocess
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from gpu_check.programs import FIXTURES, HERE, ROOT
from gpu_check.sam_peer import Peer

CALLS = ["first box", "second box", "16 more at once"]
LEAST_SAVING = 10


def run_vlrig(args: argparse.Namespace, picture: Path) -> tuple[list[float], Any]:
    flags = ["--harness", str(HERE / "outlines.js"), "--segmenter", args.model, "--device", "cpu"]
    flags += ["--threads", str(args.threads), "--json", "--no-cache"]
    result = json.loads(subprocess.check_output([args.vlrig, "ask", picture, "Outline", *flags]))
    first, *later = (call["seconds"] for call in result["perceived"])
    return [first - result["timings"]["load_models"], *later], result["details"][0]


def verdict(met: bool) -> str:
    return "met" if met else "missed"


def compare(args: argparse.Namespace, peer: Peer, picture: Path) -> None:
    our_rounds, their_rounds = [], []
    for _ in range(args.rounds):
        seconds, found = run_vlrig(args, picture)
        our_rounds.append(seconds)
        seconds, areas = peer.run(picture, found["boxes"])
        their_rounds.append(seconds)
    ours, theirs = ([*map(statistics.median, zip(*it))] for it in (our_rounds, their_rounds))
    print(f"{picture.name}, medians of {args.rounds}")
    for name, our, their in zip(CALLS, ours, theirs, strict=True):
        times = f"vlrig {our:6.3f} s, transformers {their:6.3f} s"
        print(f"  {name:16} {times}, {their / our:.2f}x: faster is {verdict(our < their)}")
    saving = ours[0] / ours[1]
    met = verdict(saving >= LEAST_SAVING)
    print(f"  the second box is {saving:.0f}x cheaper than the first: {LEAST_SAVING}x is {met}")
    gap = max(abs(a - b) / max(b, 1) for a, b in zip(found["areas"], areas, strict=True))
    print(f"  the areas of the {len(areas)} masks differ by at most {gap:.2%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    coffee = FIXTURES / "pictures/coffee.jpg"
    parser.add_argument("pictures", nargs="*", type=Path, default=[coffee])
    parser.add_argument("--vlrig", type=Path, default=ROOT / "target/release/vlrig")
    parser.add_argument("--model", default="facebook/sam-vit-base")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    hf.logging.set_verbosity_error()
    peer = Peer(args.model, "cpu")
    peer.run(coffee, [[10, 10, 200, 200]] * 3)
    for picture in args.pictures:
        compare(args, peer, picture)


if __name__ == "__main__":
    main()
