"""The cases of benches/card-check on a real GPU, of which only 24 GiB are left free."""

import contextlib
import json
import select
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from card_check import advice, cases, serving
from card_check.card import REPLY_TOKENS, Card, Case
from card_check.hollow import write_hub
from card_check.media import FRAMES, Media
from card_check.process import Process, require
from card_check.suite import default_model
from card_check.table import gib

from .programs import FIXTURES, HERE, Programs, Step, show_failure
from .table import Row

LEFT_GIB = 24
HOLDER_SECONDS = 30
CASES = [*cases.CASES, Case("short-beside-long", serving.short_beside_long)]
REHEARSAL_MODELS = {
    "model": "qwen3-vl",
    "embedder": "siglip",
    "speech_model": "whisper",
    "grounder": "owlv2",
    "segmenter": "sam",
    "ocr_model": "paddleocr-vl",
    "depth_model": "da3-metric",
    "camera_model": "da3",
}


@dataclass
class Held:
    left_bytes: int
    # Known once the memory has been let go. It includes vlrig's context.
    peak_bytes: int = 0


@contextlib.contextmanager
def holding(programs: Programs) -> Iterator[Held]:
    """In a process of its own, whose end frees the memory whatever has happened."""
    command = [sys.executable, str(HERE / "holder.py"), str(LEFT_GIB)]
    pipe = subprocess.PIPE
    holder = subprocess.Popen(
        command, env=programs.environment, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT
    )
    assert holder.stdin and holder.stdout

    def number(output: Any) -> int:
        require(select.select([output], [], [], HOLDER_SECONDS)[0], "the memory's holder hangs")
        line = output.readline().decode().strip()
        require(line.isdigit(), f"the memory's holder said: {line}")
        return int(line)

    try:
        held = Held(number(holder.stdout))
        yield held
        holder.stdin.close()
        held.peak_bytes = number(holder.stdout)
    finally:
        holder.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            holder.wait(3)


@dataclass(kw_only=True)
class RealCard(Card):
    programs: Programs

    @contextlib.contextmanager
    def launch(self, arguments: list[object], variables: dict[str, str]) -> Iterator[Process]:
        arguments = [*arguments, "--device", self.programs.device]
        with self.programs.started("vlrig", *arguments, **variables) as process:
            yield process
            show_failure(process.wait())


class Memory:
    def __init__(self, programs: Programs) -> None:
        self.programs, self.hub = programs, programs.scratch / "hub"
        self.media = Media(
            programs.scratch / "media", lambda *it: programs.binary("vlrig", *it, "--json").json()
        )
        write_hub(self.hub)

    def card(self, model: str, *flags: object) -> RealCard:
        scratch, all_flags = self.programs.scratch, ["--max-tokens", REPLY_TOKENS, *flags]
        return RealCard(scratch, self.hub, self.media, model, all_flags, programs=self.programs)

    def rehearse(self, case: Case) -> Row:
        """The true shapes would take a CPU hours."""
        models = {key: str(FIXTURES / "tiny" / name) for key, name in REHEARSAL_MODELS.items()}
        settings = models | {"frames": FRAMES, "depth_side": 112}
        config = self.programs.scratch / "rehearsal.toml"
        config.write_text("".join(f"{key} = {json.dumps(it)}\n" for key, it in settings.items()))
        card = self.card(models["model"], "--config", config)
        card.judge = str(FIXTURES / "tiny/qwen3-vl-published")
        return Row(f"Tiny models, {case.name}", "rehearsed", note=case.run(card))

    def measure(self, case: Case) -> Row:
        with holding(self.programs) as held:
            card = self.card(default_model(held.left_bytes / 2**30))
            plan = advice.plan(card)
            note = case.run(card)
        # The plan starts from what is free once vlrig has its context.
        peak = held.peak_bytes - (held.left_bytes - plan["device"]["free_bytes"])
        budget = plan["budget_bytes"]
        # Fragmentation may take a real card into the margin, which is what the margin is for.
        status = "met" if peak <= budget else "missed"
        note += f"; {plan['model']}, with a margin of {gib(plan['margin_bytes'])}"
        name = f"{held.left_bytes / 2**30:.0f} GiB left, {case.name}"
        return Row(name, status, gib(peak), "", f"<= {gib(budget)}", note)

    def rows(self, case: Case, programs: Programs) -> Iterator[Row]:
        yield self.rehearse(case) if programs.device == "cpu" else self.measure(case)

    def steps(self, *names: str) -> list[Step]:
        named = {case.name: case for case in CASES}
        return [Step(name, 150, partial(self.rows, named[name])) for name in names]
