#!/usr/bin/env python3
"""Compare Whisper's transcripts of short recordings with and without `thin_padding`.

REFERENCES is a JSON object with each recording's path as a key, and its words as the value.
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from turns import ROOT


def errors(truth: list[str], heard: list[str]) -> int:
    """The edit distance in words."""
    row = list(range(len(heard) + 1))
    for number, word in enumerate(truth, 1):
        above, row = row, [number]
        for place, other in enumerate(heard):
            row.append(min(above[place] + (word != other), above[place + 1] + 1, row[-1] + 1))
    return row[-1]


def words(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.lower())


def transcribe(args: argparse.Namespace, recording: str, is_thinned: bool) -> Any:
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as config:
        print(f"thin_padding = {json.dumps(is_thinned)}", file=config, flush=True)
        flags = ["--speech-model", args.model, "--config", config.name, "--no-cache", "--json"]
        command = [args.vlrig, "transcribe", recording, *flags]
        return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("references", type=Path)
    parser.add_argument("--vlrig", type=Path, default=ROOT / "target/release/vlrig")
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--every", type=int, default=1, help="take only one recording in so many")
    args = parser.parse_args()
    references = list(json.loads(args.references.read_text()).items())[:: args.every]
    wrong, seconds, shifts, languages = [0, 0], [0.0, 0.0], [], 0
    for recording, text in references:
        both = [transcribe(args, recording, is_thinned) for is_thinned in (False, True)]
        for side, heard in enumerate(both):
            wrong[side] += errors(words(text), words(heard["text"]))
            seconds[side] += heard["timings"]["transcribe"]
        languages += both[0]["language"] != both[1]["language"]
        if words(both[0]["text"]) == words(both[1]["text"]):
            timed = ([word for it in heard["segments"] for word in it["words"]] for heard in both)
            shifts += [abs(whole["start"] - thin["start"]) for whole, thin in zip(*timed)]
    total = sum(len(words(text)) for _, text in references)
    print(f"{args.model}: {len(references)} recordings, {total} words")
    print(f"  word errors: {wrong[0]} whole, {wrong[1]} thinned; {languages} languages differ")
    print(f"  words start {1000 * statistics.mean(shifts):.1f} ms apart on average")
    print(f"  thinned is {seconds[0] / seconds[1]:.2f} times as fast")


if __name__ == "__main__":
    main()
