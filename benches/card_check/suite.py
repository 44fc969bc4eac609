"""Which cases run on which simulated cards."""

from functools import partial
from typing import NamedTuple

from . import advice, cases, faults, quantized, serving, steps
from .card import LARGE, MEDIUM, REPLY_TOKENS, SMALL, Card, Case
from .media import LONG_SECONDS
from .process import require
from .questions import Question, errands

CARDS = [12.0, 16.0, 22.0, 24.0, 80.0]
CAPTIONS, CAPTION_TOKENS, MOST_STEPS = 256, 60, 120
PAPER_MODELS = ("--grounder=facebook/sam3", "--camera-model=depth-anything/DA3NESTED-GIANT-LARGE")


class Trial(NamedTuple):
    gib: float
    case: Case
    # Its outcome depends on the host keeping up with the simulated device.
    alone: bool = False

    def reply_tokens(self) -> int:
        """A large card would finish short replies before enough requests had come to fill it."""
        return 256 if self.gib > 24 and self.case.name in ("eval", "serve") else REPLY_TOKENS


def default_model(gib: float) -> str:
    return LARGE if gib >= 22 else MEDIUM if gib >= 16 else SMALL


def captions(card: Card) -> str:
    question = Question("caption", [card.media.video(seconds=LONG_SECONDS)])
    calls = errands(card, question, "--max-tokens", CAPTION_TOKENS, DRY_TIME_SCALE="1")["calls"]
    lengths = [len(call["token_ids"]) for call in calls if not call["cached"]]
    require(lengths == [CAPTION_TOKENS] * CAPTIONS, "a caption was cached, missing or short")
    steps = card.report["steps"]
    note = f"{CAPTIONS} captions of {CAPTION_TOKENS} tokens in {steps} steps"
    require(CAPTION_TOKENS <= steps <= MOST_STEPS, f"{note}, not {CAPTION_TOKENS} to {MOST_STEPS}")
    return note


def trials(cards: list[float]) -> list[Trial]:
    everywhere = [Case("choice", advice.choice), *cases.CASES]
    special = [
        Trial(12, Case("too-large", advice.too_large)),
        Trial(24, Case("int8-resident", quantized.resident)),
        Trial(12, Case("int4", partial(quantized.forty_frames, LARGE))),
        Trial(24, Case("int4-experts", partial(quantized.forty_frames, quantized.EXPERTS))),
        Trial(24, Case("old-gpu", advice.old_gpu)),
        Trial(24, Case("old-driver", advice.old_driver)),
        Trial(
            24, Case("paper-tools", partial(cases.geometry, "ground camera", flags=PAPER_MODELS))
        ),
        Trial(24, Case("faults-looking", partial(faults.failing, faults.looking))),
        Trial(24, Case("faults-listening", partial(faults.failing, faults.listening))),
        Trial(24, Case("faults-perceiving", partial(faults.failing, faults.perceiving))),
        *(Trial(gib, Case("taken", partial(faults.taken, gib))) for gib in (24, 80)),
        Trial(80, Case("uneven-batch", steps.uneven_batch)),
        Trial(80, Case("penalties", steps.penalties)),
        Trial(80, Case("recurrent", steps.recurrent)),
        Trial(80, Case("pinned", steps.pinned)),
        Trial(80, Case("captions", captions), alone=True),
        Trial(80, Case("short-beside-long", serving.short_beside_long), alone=True),
    ]
    common = [Trial(gib, case) for gib in cards for case in everywhere]
    return common + [trial for trial in special if trial.gib in cards]
