#!/usr/bin/env python3
"""Make the clips on which the default prosody norms are fitted; docs/internals/audio.md has the method.

Usage: make_prosody_corpus.py OUT [ROOT]

Needs ffmpeg, flite, and the files of the Debian packages pocketsphinx-testdata, codec2-examples
and asterisk-core-sounds-{en,es,fr,it,ru}-g722, installed or unpacked under ROOT.
"""

import math
import random
import subprocess
import sys
import tempfile
import wave
from array import array
from collections.abc import Iterator
from pathlib import Path

RATE = 16000
CLIPS_PER_SOURCE = 16
SHORTEST, LONGEST = 2 * RATE, 6 * RATE
# These recordings were levelled, and clips in the wild are not. The mean is telephony's nominal
# speech level; the spread is a guess.
LEVEL_DB, LEVEL_SPREAD_DB = -26.0, 6.0
SPHINX, ASTERISK = "pocketsphinx/test/data", "asterisk/sounds"
RECORDED = {
    "reader": [f"{SPHINX}/librivox/*.wav"],
    "cards": [f"{SPHINX}/cards/*.wav"],
    "talkers": ["codec2/raw/speech_orig_16k.wav", "codec2/wav/hts?a.wav", "codec2/wav/?orig.wav"],
    "radio": ["codec2/wav/ve9qrp.wav", "codec2/wav/vk5qi.wav"],
    **{code: [f"{ASTERISK}/{code}_*/vm-*.g722"] for code in ("en", "es", "fr", "it", "ru")},
}
VOICES = ("awb", "kal16", "rms", "slt")
SENTENCES = (
    "I thought you said the train left at nine, not ten.",
    "Well, if that is what you want, then go ahead and do it.",
    "Have you seen my keys? They were on the table a minute ago.",
    "Nobody told me. I only found out this morning, from your sister.",
    "We could take the long way round and stop for something to eat.",
    "No, wait. Listen to me. That is not how it happened at all.",
)


def decode(path: Path) -> "array[int]":
    command = ["ffmpeg", "-v", "error", "-i", str(path), "-ar", str(RATE), "-ac", "1"]
    return array("h", subprocess.check_output([*command, "-f", "s16le", "-"]))


def recorded(paths: list[Path], draw: random.Random) -> Iterator["array[int]"]:
    for path in draw.sample(paths, len(paths)):
        samples = decode(path)
        pieces = (samples[at : at + LONGEST] for at in range(0, len(samples), LONGEST))
        yield from (piece for piece in pieces if len(piece) >= SHORTEST)


def synthesised(voice: str, draw: random.Random) -> Iterator["array[int]"]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "speech.wav"
        for sentence in SENTENCES:
            stretch = f"duration_stretch={draw.uniform(0.8, 1.25):.2f}"
            command = ["flite", "-voice", voice, "--setf", stretch, "-t", sentence, "-o", str(path)]
            subprocess.run(command, check=True)
            yield decode(path)


def write(path: Path, samples: "array[int]", level_db: float) -> None:
    rms = math.sqrt(sum(sample * sample for sample in samples) / len(samples))
    gain = min(32768 * 10 ** (level_db / 20) / rms, 32767 / max(map(abs, samples)))
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(array("h", (round(sample * gain) for sample in samples)).tobytes())


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    out, share = Path(sys.argv[1]), Path(*sys.argv[2:] or ["/"], "usr/share")
    out.mkdir(parents=True, exist_ok=True)
    draw = random.Random(0)
    sources = {voice: synthesised(voice, draw) for voice in VOICES}
    for name, patterns in RECORDED.items():
        paths = sorted(path for pattern in patterns for path in share.glob(pattern))
        if not paths:
            sys.exit(f"{share / patterns[0]} is missing; install the packages that this file names")
        sources[name] = recorded(paths, draw)
    for name, clips in sources.items():
        for number, samples in zip(range(CLIPS_PER_SOURCE), clips, strict=False):
            write(out / f"{name}-{number:02}.wav", samples, draw.gauss(LEVEL_DB, LEVEL_SPREAD_DB))


if __name__ == "__main__":
    main()
