"""What decoding steps and loading cost, as the stand-in driver counts it."""

from pathlib import Path
from typing import Any

from . import hollow
from .card import SMALL, Card
from .process import require
from .questions import answered

BATCH = Path(__file__).with_name("batch.js")
LONG_TOKENS, SHORT_TOKENS, SHORT_PROMPTS = 10_800, 100, 63
# A token's id and its log-probability.
TOKEN_BYTES = 8


def write(card: Card, lengths: list[int], tokens: int, *flags: object, **variables: str) -> Any:
    """Under penalties. The stand-in tokenizer makes a token of each character of the prompts."""
    question = " ".join(map(str, lengths))
    arguments = [question, "--harness", BATCH, "--max-tokens", tokens, *flags]
    calls = answered(card, *arguments, **variables)["calls"]
    require([len(it["token_ids"]) for it in calls] == [tokens] * len(lengths), "a reply was short")
    return card.report


def each_step(card: Card, count: str, sequences: int, *flags: object) -> float:
    """From two runs that differ only in their number of steps at the full batch."""
    few, many = (write(card, [10] * sequences, tokens, *flags) for tokens in (100, 300))
    return float(many[count] - few[count]) / 200


def uneven_batch(card: Card) -> str:
    report = write(card, [LONG_TOKENS] + [SHORT_TOKENS] * SHORT_PROMPTS, 128)
    keys, most = report["tile_keys"], report["block_keys"]
    note = f"among {report['most_tiles']} sequences, no block reads over {most} of {keys:,} keys"
    require(report["most_tiles"] > SHORT_PROMPTS and keys > max(LONG_TOKENS, 10 * most), note)
    return note


def penalties(card: Card) -> str:
    downloaded = each_step(card, "downloaded_bytes", 32)
    note = f"a step of 32 sequences with penalties downloads {downloaded:.0f} bytes"
    require(0 < downloaded <= 32 * TOKEN_BYTES, note)
    return note


def recurrent(card: Card) -> str:
    card.model = "qwen3.5"
    flags = "--model", hollow.FIXTURES / "tiny" / card.model
    two, many = (each_step(card, "launches", sequences, *flags) for sequences in (2, 64))
    note = f"the tiny Qwen3.5 has {two:.0f} launches a step for 2 sequences, and {many:.0f} for 64"
    require(0 < round(many) <= round(two), note)
    return note


def pinned(card: Card) -> str:
    card.model = SMALL
    report = write(card, [10], 2, "--model", SMALL, DRY_PIN="1")
    share = report["pinned_bytes"] / report["uploaded_bytes"]
    note = f"{share:.1%} of {SMALL} is uploaded through pinned memory"
    require(share > 0.99, note)
    return note
