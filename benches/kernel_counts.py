#!/usr/bin/env python3
"""Count the instructions in the main loop of the attention and DeltaNet kernels, for Hopper.

It needs a CUDA toolkit but no GPU, so run it through .ci/with-cuda. It fails if staging keys and
values takes too much of the decode kernel's loop, or if a kernel spills registers.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
DECODE, MOST_STAGING = "attend_narrow_128", 0.35
KERNELS = [DECODE, "attend_wide_128", "attend_narrow_256", "attend_wide_80", "delta_rule"]
# A line of the loop that calls one of these is staging, with all that it inlines.
STAGING = re.compile(r"\b(stage\w*[<(]|pages_at\(|fetch\()")


class Instruction(NamedTuple):
    text: str
    is_staging: bool


def disassemble(sources: Path, arch: str) -> str:
    listed = re.findall(r'"(\w+\.cuh?)"', (ROOT / "kernels/src/gpu/source.rs").read_text())
    paths = [sources / name for name in listed if (sources / name).exists()]
    with tempfile.TemporaryDirectory() as folder:
        unit, cubin = Path(folder, "kernels.cu"), Path(folder, "kernels.cubin")
        unit.write_text("".join(f'#include "{path}"\n' for path in paths))
        strict = "--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error"
        flags = ["-std=c++17", "-lineinfo", "-cubin", "-Xptxas", strict]
        # As in the binary, the driver finishes Ampere's PTX for the GPU at hand.
        flags += ["-gencode", f"arch=compute_80,code={arch}"]
        subprocess.run(["nvcc", *flags, "-o", cubin, unit], check=True)
        return subprocess.check_output(["nvdisasm", "-c", "-gi", cubin], text=True)


def products(code: list[Instruction]) -> int:
    return sum("HMMA" in it.text for it in code)


def main_loop(listing: str, kernel: str) -> list[Instruction]:
    """The shortest loop that holds all the products on the tensor cores."""
    body = listing.split(f"\n.text.{kernel}:\n")[1].split("\n//------")[0]
    code: list[Instruction] = []
    labels: dict[str, int] = {}
    loops, is_staging, is_new = [], False, True
    for line in body.splitlines():
        if places := re.findall(r'"([^"]+)", line (\d+)', line):
            texts = (Path(file).read_text().splitlines()[int(at) - 1] for file, at in places)
            is_staging = any(map(STAGING.search, texts)) or is_staging and not is_new
            is_new = False
        elif label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = len(code)
        elif found := re.match(r"\s+/\*[0-9a-f]+\*/\s+(.*);", line):
            code.append(Instruction(found[1], is_staging))
            is_new = True
            if (branch := re.search(r"BRA.*`\((\.L\w+)\)", line)) and branch[1] in labels:
                loops.append(code[labels[branch[1]] :])
    return min((loop for loop in loops if products(loop) == products(code)), key=len)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=KERNELS)
    parser.add_argument("--sources", type=Path, default=ROOT / "kernels/cuda")
    parser.add_argument("--arch", default="sm_90")
    args = parser.parse_args()
    listing = disassemble(args.sources.resolve(), args.arch)
    print(f"{'In the loop of':20}{'Instructions':>14}{'Products':>10}{'Staging':>10}")
    for kernel in args.kernels:
        loop = main_loop(listing, kernel)
        share = sum(it.is_staging for it in loop) / len(loop)
        print(f"{kernel:20}{len(loop):14}{products(loop):10}{share:10.0%}")
        if kernel == DECODE and not 0 < share < MOST_STAGING:
            sys.exit(f"staging must be found, and be under {MOST_STAGING:.0%} of {DECODE}")


if __name__ == "__main__":
    main()
