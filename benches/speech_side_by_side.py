#!/usr/bin/env python3
"""Time Whisper in vlrig and in faster-whisper, on all cores.

Both are told the language, decode greedily and time each word. faster-whisper is tried in f32 and in
int8, window by window and batched. Its model is loaded and warm, and its sound decoded, while vlrig is
a new process each time, whose loading of the model is not counted.
"""

import argparse
import difflib
import json
import re
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.converters import TransformersConverter
from faster_whisper import BatchedInferencePipeline, WhisperModel
from turns import CORES, ROOT, Contender, race, timed

RECORDINGS = [ROOT / "tests/fixtures/speech" / name for name in ("short.opus", "long.opus")]
TARGET = 1.6
# A peer that writes less than this share of vlrig's text has not done the work.
LEAST_TEXT = 0.8


def read_sound(path: Path) -> Any:
    output = ["-f", "f32le", "-ac", "1", "-ar", "16000", "-"]
    data = subprocess.check_output(["ffmpeg", "-v", "error", "-i", str(path), *output])
    return np.frombuffer(data, np.float32).copy()


def compare(args: argparse.Namespace, models: dict[str, Any], recording: Path) -> None:
    texts: dict[str, str] = {}
    sound = read_sound(recording)

    def ours() -> float:
        flags = ["--speech-model", args.model, "--language", args.language, "--device", "cpu"]
        command = [args.binaries / "vlrig", "transcribe", recording, "--json", "--no-cache", *flags]
        result = json.loads(subprocess.check_output(command))
        texts["vlrig"] = result["text"]
        return float(result["timings"]["prepare_sound"] + result["timings"]["transcribe"])

    def peer(name: str) -> float:
        def work() -> None:
            options = {"language": args.language, "beam_size": 1, "word_timestamps": True}
            segments, _ = models[name].transcribe(sound, **options)
            texts[name] = "".join(segment.text for segment in segments)

        seconds = timed(work)
        # Its batches hold only what its detector takes for speech, which can be almost nothing.
        is_whole = len(texts[name]) >= LEAST_TEXT * len(texts["vlrig"])
        return seconds if is_whole else float("inf")

    peers: dict[str, Contender] = {name: partial(peer, name) for name in models}
    ours()
    race(recording.name, ours, peers, args.rounds, TARGET)
    words = {name: re.findall(r"\w+", text.lower()) for name, text in texts.items()}
    for name in models:
        same = difflib.SequenceMatcher(None, words["vlrig"], words[name], autojunk=False).ratio()
        print(f"  {name} has {len(words[name])} words, {same:.1%} alike with {len(words['vlrig'])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="*", type=Path, default=RECORDINGS)
    parser.add_argument("--binaries", type=Path, default=ROOT / "target/release")
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--language", default="en")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    models = {}
    with tempfile.TemporaryDirectory() as folder:
        copied = ["tokenizer.json", "preprocessor_config.json"]
        TransformersConverter(args.model, copy_files=copied).convert(folder, force=True)
        for precision in ("float32", "int8"):
            model = WhisperModel(folder, "cpu", compute_type=precision, cpu_threads=CORES)
            models[f"faster-whisper {precision}"] = model
            models[f"faster-whisper {precision} batched"] = BatchedInferencePipeline(model)
    for model in models.values():
        list(model.transcribe(read_sound(RECORDINGS[0]), language=args.language, beam_size=1)[0])
    for recording in args.recordings:
        compare(args, models, recording)


if __name__ == "__main__":
    main()
