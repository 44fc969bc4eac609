"""Models that fit their cards only because they are quantised as they load."""

from . import advice
from .card import LARGE, Card
from .media import FRAMES
from .process import require
from .questions import Question, errands

EXPERTS = "Qwen/Qwen3-VL-30B-A3B-Instruct"
# Frames and sound, and the rows of embeddings that stay on the host.
OTHER_BYTES = 2**30


def resident(card: Card) -> str:
    """The 8B model, Whisper and the embedder are each uploaded once, however they alternate."""
    flags = "--model", LARGE, "--quantize", "int8"
    roles = ["model", "embedder", "speech_model"]
    grants = [it for it in advice.plan(card, *flags)["models"] if it["role"] in roles]
    require([it["resident"] for it in grants] == [True] * len(roles), "one takes turns")
    media = [card.media.video(), *map(card.media.speech, range(2))]
    errands(card, Question("look listen look listen", media), *flags)
    weights, uploaded = sum(it["weights_bytes"] for it in grants), card.report["uploaded_bytes"]
    require(
        uploaded <= weights + OTHER_BYTES, f"{uploaded / weights:.1f} times the weights uploaded"
    )
    return f"{LARGE} in int8, the embedder and Whisper take {weights / 2**30:.1f} GiB, and all stay"


def forty_frames(model: str, card: Card) -> str:
    card.model = model
    question = Question("look", [card.media.video()])
    [call] = errands(card, question, "--model", model, "--quantize", "int4")["calls"]
    require(card.report["graph_launches"] > 0, "decoding used no graph")
    return f"{model} in int4, {FRAMES} frames, {call['visual_tokens']:,} visual tokens"
