#!/usr/bin/env python3
"""Compare SmolVLM-256M in each weight format with itself in BF16, and its decoding with llama.cpp's.

For the KL divergence, BF16 samples replies, and a JSON schema then makes every format write those
same replies. A reply counts until two formats cut it into different tokens. The sum takes the 100
likeliest tokens singly and the rest as one, and so errs slightly low.

tests/fixtures/make_quantized.py --real writes the checkpoints of other tools. llama.cpp's converter
and llama-quantize write the GGUF files. Run it on a quiet machine.
"""

import argparse
import base64
import itertools
import json
import math
import statistics
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from side_by_side import measure

ROOT = Path(__file__).resolve().parents[1]
BASE = "HuggingFaceTB/SmolVLM-256M-Instruct"
STORY = "Write a long story about a baker who goes to the moon."
PROMPTS = [
    (None, STORY),
    (None, "Explain how a rainbow forms, step by step."),
    ("astronaut", "Describe this picture in detail."),
    ("coffee", "What is on the table, and what might happen next?"),
]
SEEDS, REPLY_TOKENS, TIMED_TOKENS, ROUNDS = 3, 64, 128, 5
Flags = list[str]


@contextmanager
def serving(vlrig: Flags, flags: Flags) -> Iterator[str]:
    command = [*vlrig, "serve", "--port", "0", "--json", "--no-cache", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        assert server.stdout is not None
        try:
            yield f"http://127.0.0.1:{json.loads(server.stdout.readline())['port']}"
        finally:
            server.kill()


def reply(url: str, picture: Path | None, prompt: str, options: dict[str, Any]) -> Any:
    content: list[Any] = [{"type": "text", "text": prompt}]
    if picture:
        data = "data:video/mp4;base64," + base64.b64encode(picture.read_bytes()).decode()
        content.insert(0, {"type": "video_url", "video_url": {"url": data}})
    body = {"model": "direct", "messages": [{"role": "user", "content": content}], **options}
    body |= {"max_tokens": REPLY_TOKENS, "logprobs": True, "top_logprobs": 100}
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(
        f"{url}/v1/chat/completions", json.dumps(body).encode(), headers
    )
    return json.load(urllib.request.urlopen(request))["choices"][0]


def replies(vlrig: Flags, flags: Flags, pictures: Path, options: list[dict[str, Any]]) -> list[Any]:
    """One for each of `options`, to each prompt in turn."""
    with serving(vlrig, [*flags, "--frames", "1"]) as url:
        return [
            reply(url, pictures / f"{name}.mp4" if name else None, prompt, own)
            for own, (name, prompt) in zip(options, itertools.cycle(PROMPTS))
        ]


def dictated(sample: Any) -> dict[str, Any]:
    schema = {"const": " ".join(sample["message"]["content"].replace('"', "").split())}
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "it", "schema": schema}}
    }


def divergences(exact: Any, other: Any) -> Iterator[float]:
    for steps in zip(exact["logprobs"]["content"], other["logprobs"]["content"]):
        p, q = (
            {bytes(it["bytes"]): math.exp(it["logprob"]) for it in step["top_logprobs"]}
            for step in steps
        )
        pairs = [(p[token], q[token]) for token in p if token in q]
        pairs.append((1 - sum(a for a, _ in pairs), 1 - sum(b for _, b in pairs)))
        yield sum(a * math.log(a / b) for a, b in pairs if min(a, b) > 1e-6)
        if steps[0]["bytes"] != steps[1]["bytes"]:
            return


def decoding(vlrig: Flags, flags: Flags, threads: str) -> tuple[float, float]:
    """Tokens a second, and the process's peak MiB."""
    limits = ["--max-tokens", str(TIMED_TOKENS), "--threads", threads, "--no-cache", "--json"]
    _, peak, result = measure(*vlrig, "ask", STORY, *flags, *limits)
    return (len(result["calls"][0]["token_ids"]) - 1) / result["timings"]["decode"], peak


def peer_decoding(model: Path, threads: str) -> float:
    """With flash attention or without, whichever is faster."""
    options = [
        "-p",
        "0",
        "-n",
        str(TIMED_TOKENS),
        "-t",
        threads,
        "-fa",
        "0,1",
        "-r",
        "1",
        "-o",
        "json",
    ]
    return max(float(run["avg_ts"]) for run in measure("llama-bench", "-m", model, *options)[2])


def needle_score(vlrig: Flags, flags: Flags, needles: Path, out: Path) -> str:
    options = ["--harness", "oracle", "--frames", "1", "--no-cache", "--out", str(out), "--json"]
    subprocess.run([*vlrig, "eval", needles, *flags, *options], check=True, capture_output=True)
    summary = json.loads((out / "summary.json").read_text())
    return f"{summary['correct']} of {summary['items']}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="quantised folders and GGUF files")
    parser.add_argument("--needles", type=Path, help="a needles.jsonl from `vlrig needles`")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--vlrig", default=str(ROOT / "target/release/vlrig"))
    arguments = parser.parse_args()
    vlrig, threads = [arguments.vlrig, "--device", "cpu"], arguments.threads
    formats = {"BF16": ["--model", BASE]}
    formats |= {f"--quantize {it}": ["--model", BASE, "--quantize", it] for it in ("int8", "int4")}
    formats |= {path.name: ["--model", str(path)] for path in arguments.models}
    peers = [path for path in arguments.models if path.suffix == ".gguf"]

    rounds = [
        (
            {name: decoding(vlrig, flags, threads) for name, flags in formats.items()},
            {path.name: peer_decoding(path, threads) for path in peers},
        )
        for _ in range(ROUNDS)
    ]
    speeds = {name: statistics.median(it[name][0] for it, _ in rounds) for name in formats}
    for path in peers:
        speed = statistics.median(it[path.name] for _, it in rounds)
        ratio = speeds["--quantize int8"] / speed
        print(
            f"llama.cpp decodes {path.name} at {speed:.1f} tokens/s; int8 is {ratio:.2f} times that"
        )

    print("| Format | Mean KL | Tokens compared | Needles | Peak MiB | Tokens/s | Times BF16 |")
    with tempfile.TemporaryDirectory() as scratch:
        # As a video's frame a picture is one tile, which every format's settings agree on.
        for name in filter(None, (name for name, _ in PROMPTS)):
            picture, video = (
                ROOT / f"tests/fixtures/pictures/{name}.jpg",
                Path(scratch, f"{name}.mp4"),
            )
            subprocess.run(
                ["ffmpeg", "-v", "error", "-i", picture, "-s", "512x384", video], check=True
            )
        seeds = [{"seed": seed, "temperature": 0.7} for seed in range(SEEDS * len(PROMPTS))]
        texts = list(map(dictated, replies(vlrig, formats["BF16"], Path(scratch), seeds)))
        exact = replies(vlrig, formats["BF16"], Path(scratch), texts)
        for index, (name, flags) in enumerate(formats.items()):
            own = replies(vlrig, flags, Path(scratch), texts) if index else exact
            values = [value for pair in zip(exact, own) for value in divergences(*pair)]
            out = Path(scratch, str(index))
            score = needle_score(vlrig, flags, arguments.needles, out) if arguments.needles else ""
            cells = [name, f"{statistics.mean(values):.4f}", str(len(values)), score]
            cells += [f"{rounds[0][0][name][1]:.0f}", f"{speeds[name]:.1f}"]
            print("|", " | ".join(cells), f"| {speeds[name] / speeds['BF16']:.2f} |", flush=True)


if __name__ == "__main__":
    main()
