"""The parts of gpu-check, the most telling first."""

from collections.abc import Iterator

from . import agreement, perception, sam_speed, speed
from .memory import Memory
from .programs import FIXTURES, Programs, Step
from .table import Row

PARTS = ["basics", "latency", "turns", "throughput", "pictures", "perception"]


def first_use(programs: Programs) -> Iterator[Row]:
    """Compiles and checks the kernels, so that no later step spends its time on that."""
    options = ["--harness", "direct", "--max-tokens", 1, "--model", FIXTURES / "tiny/qwen3-vl"]
    result = programs.ask(programs.device, "Hello", *options).json()
    yield Row("First use", "ok", note=f"on {result['device']}")


FIRST_USE = Step("first use", 120, first_use)


def steps(programs: Programs) -> dict[str, list[Step]]:
    race, held = speed.Race(programs), Memory(programs).steps
    parts = [
        [*agreement.KERNEL_STEPS, *held("eval"), *agreement.TINY_STEPS],
        race.latency_steps(),
        held("look-listen", "listen-look", "serve", "mixed", "ocr-judge", "judge-ocr"),
        [*race.throughput_steps(), *held("short-beside-long", "auto")],
        held("largest-picture", "photograph", "square-frames", "ground-segment", "depth", "camera"),
        [*perception.STEPS, *sam_speed.STEPS],
    ]
    return dict(zip(PARTS, parts, strict=True))
