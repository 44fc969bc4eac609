"""The cases' media, made with nothing but Python and vlrig itself."""

import struct
import threading
import zlib
from collections.abc import Callable
from pathlib import Path

from .hollow import FIXTURES

# `vlrig needles` writes five frames a second.
FRAMES = 40
SHORT_SECONDS, LONG_SECONDS = 20, 160


def chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


class Media:
    def __init__(self, folder: Path, vlrig: Callable[..., object]) -> None:
        self.folder, self.vlrig = folder, vlrig
        self.lock = threading.RLock()
        folder.mkdir()

    def file(self, name: str, make: Callable[[], bytes]) -> Path:
        with self.lock:
            if not (self.folder / name).exists():
                (self.folder / name).write_bytes(make())
        return self.folder / name

    def video(self, copy: int = 0, seconds: int = SHORT_SECONDS) -> Path:
        """640 by 360. Copies differ in a trailing box, so that no cache knows one from another."""

        def needles() -> bytes:
            out = self.folder / f"needles-{seconds}"
            self.vlrig(
                "needles",
                "--easy",
                "--videos=1",
                "--questions=1",
                "--seconds",
                seconds,
                "--out",
                out,
            )
            return next(out.glob("*.mp4")).read_bytes()

        original = self.file(f"{seconds}s.mp4", needles)
        box = struct.pack(">I4sI", 12, b"free", copy)
        return self.file(f"{seconds}s-{copy}.mp4", lambda: original.read_bytes() + box)

    def square_video(self, side: int = 640) -> Path:
        def frames() -> bytes:
            shades = (bytes([64 + shade]) * (side * side * 3 // 2) for shade in range(FRAMES))
            header = f"YUV4MPEG2 W{side} H{side} F2:1 C420jpeg\n".encode()
            return b"FRAME\n".join([header, *shades])

        return self.file("square.y4m", frames)

    def speech(self, copy: int = 0) -> Path:
        original = FIXTURES / "speech" / "short.opus"
        return self.file(f"speech-{copy}.opus", lambda: original.read_bytes() + bytes(copy))

    def picture(self, width: int, height: int) -> Path:
        def png() -> bytes:
            rows = (b"\0" + bytes([row % 256, 96, 160]) * width for row in range(height))
            header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
            parts = {b"IHDR": header, b"IDAT": zlib.compress(b"".join(rows), 1), b"IEND": b""}
            return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*part) for part in parts.items())

        return self.file(f"{width}x{height}.png", png)
