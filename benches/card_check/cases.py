"""Work that must finish on every card, with default settings."""

from functools import partial

from . import hollow, serving
from .card import Card, Case
from .media import FRAMES, LONG_SECONDS
from .process import require
from .questions import ERRANDS, Question, answered, ask, errands, evaluate

QUESTIONS, QUESTIONS_A_VIDEO = 64, 16
# Enough to fill the OCR model's budget of pixels.
PAGE = 1240, 1754
MIXED_PAIRS = 12
# Models that changed places for each question would be loaded MIXED_PAIRS times.
MOST_LOADS = 4
PIXEL_BYTES = 2**30


def default_harness(card: Card) -> str:
    """The text embedder runs on the host, so a tiny one loads the card as much as the true one."""
    text_embedder = hollow.FIXTURES / "tiny" / "bert"
    media = [card.media.video(seconds=LONG_SECONDS), card.media.speech()]
    result = answered(card, *media, "What happens?", "--text-embedder", text_embedder)
    require(result["harness"] == "auto", f"the harness was {result['harness']}")
    shown = max((len(call["frame_times"]) for call in result["calls"]), default=0)
    require(0 < shown <= FRAMES, f"{shown} frames were shown")
    return f"a video and a sound are indexed, and {shown} frames are shown"


def evaluation(card: Card) -> str:
    places = (divmod(number, QUESTIONS_A_VIDEO) for number in range(QUESTIONS))
    questions = [Question("look", [card.media.video(it, LONG_SECONDS)], run) for it, run in places]
    tokens = evaluate(card, questions)[0]["calls"][0]["visual_tokens"]
    return f"{QUESTIONS} questions of {FRAMES} frames, {tokens:,} visual tokens each"


def in_order(names: str, card: Card) -> str:
    media = [card.media.video(), card.media.picture(*PAGE), *map(card.media.speech, range(2))]
    errands(card, Question(names, media))
    return ", ".join(names.split())


def judged(first: str, second: str, card: Card) -> str:
    """One question at a time, each judged before the next is asked."""
    media = [card.media.video(), card.media.picture(*PAGE)]
    questions = [Question(first, media), Question(second, media, run=1)]
    items = evaluate(card, questions, "--jobs", 1, "--scorer", "judge", "--judge", card.judge)
    require(all(item.get("verdict") for item in items), "an item has no verdict")
    return f"{', '.join(f'{first} judge {second} judge'.split())}; by {card.judge}"


def geometry(tool: str, card: Card, flags: tuple[object, ...] = ()) -> str:
    """The stand-in driver's zeros are no pose, which vlrig finds once the networks have run."""
    question = Question(f"look {tool}", [card.media.video(), card.media.picture(*PAGE)])
    result = ask(card, *question.media, question.text(), "--harness", ERRANDS, *flags)
    if card.report and "the model gave numbers that are not finite" in str(result["error"]):
        return f"look, {tool}; it ran, and its zeros were rejected"
    require(result["status"] == "ok", str(result["error"]))
    question.require_done(result)
    return f"look, {tool}"


def square_frames(card: Card) -> str:
    [call] = errands(card, Question("look", [card.media.square_video()]))["calls"]
    return f"{FRAMES} frames of 640 x 640, {call['visual_tokens']:,} visual tokens"


def photograph(width: int, height: int, card: Card) -> str:
    [call] = answered(card, card.media.picture(width, height), "What is this?")["calls"]
    return f"{width} x {height}, {call['visual_tokens']:,} visual tokens"


def mixed(card: Card) -> str:
    questions = []
    for number in range(MIXED_PAIRS):
        questions.append(Question("look", [card.media.video(number)]))
        questions.append(Question("listen", [card.media.speech(number)]))
    evaluate(card, questions)
    note = f"{MIXED_PAIRS} questions that look, alternating with {MIXED_PAIRS} that listen"
    if card.report:
        models = [card.model, "openai/whisper-large-v3", "google/siglip-base-patch16-224"]
        weights = sum(2 * it["parameters"] for it in hollow.descriptions() if it["id"] in models)
        uploaded = card.report["uploaded_bytes"]
        note += f"; {uploaded / weights:.1f} times the weights uploaded"
        require(uploaded <= MOST_LOADS * weights + PIXEL_BYTES, f"{note}, over {MOST_LOADS}")
    return note


CASES = [
    Case("auto", default_harness),
    Case("eval", evaluation),
    Case("serve", serving.crowd),
    Case("look-listen", partial(in_order, "look listen look")),
    Case("listen-look", partial(in_order, "listen look listen")),
    Case("ocr-judge", partial(judged, "read look", "look")),
    Case("judge-ocr", partial(judged, "", "read look")),
    Case("mixed", mixed),
    Case("ground-segment", partial(in_order, "look segment ground look")),
    Case("depth", partial(geometry, "depth")),
    Case("camera", partial(geometry, "camera")),
    Case("square-frames", square_frames),
    Case("photograph", partial(photograph, 4000, 3000)),
    Case("largest-picture", partial(photograph, 4096, 4096)),
]
