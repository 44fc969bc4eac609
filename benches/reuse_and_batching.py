#!/usr/bin/env python3
"""Measure what the engine's caches and batching gain, as ratios within one process.

Further arguments, such as --model or --device, go to vlrig. Run it on a quiet machine.
"""

import argparse
import json
import statistics
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
CALLS_A_ROUND = 11


def tokens_a_second(calls: list[Any]) -> float:
    """Prefill is included. Calls that start together end when the last does."""
    return float(sum(len(c["token_ids"]) for c in calls) / max(c["seconds"] for c in calls))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vlrig", type=Path, default=ROOT / "target/release/vlrig")
    known, others = parser.parse_known_args()
    command = [known.vlrig, "ask", ROOT / "tests/fixtures/sample.mp4", "?", "--json", "--no-cache"]
    command += ["--harness", ROOT / "benches/reuse_and_batching.js", "--max-tokens", "96", *others]
    calls = json.loads(subprocess.check_output(command))["calls"][1:]
    rounds = [calls[at : at + CALLS_A_ROUND] for at in range(0, len(calls), CALLS_A_ROUND)]

    first, second = (statistics.median(r[index]["seconds"] for r in rounds) for index in (0, 1))
    print(f"New frames {first:.2f} s, the same frames {second:.2f} s: {first / second:.1f} times")
    alone = statistics.median(tokens_a_second(r[2:3]) for r in rounds)
    together = statistics.median(tokens_a_second(r[3:]) for r in rounds)
    print(f"One reply {alone:.0f} tokens/s, eight {together:.0f}: {together / alone:.1f} times")


if __name__ == "__main__":
    main()
