"""The model and the workloads that are timed: the true ones, and small ones to rehearse on."""

from dataclasses import dataclass
from typing import Any

# About 100 tokens of the stand-in tokenizer, as a question with its options is of the real one.
QUESTION = (
    "Question: What color is the cup on the table?\nChoices:\nA. White\n"
    "B. Dark red\nC. Blue and yellow\nD. It cannot be seen\nAnswer with the letter."
)


@dataclass(frozen=True)
class Shape:
    name: str
    text: dict[str, Any]
    vision: dict[str, Any]
    # The processor's least and most visual tokens for a frame, before it rounds each side.
    frame_tokens: tuple[int, int]
    frames: int
    reply_tokens: int
    captions: int
    concurrent_questions: int
    caption_tokens: int = 60
    rounds: int = 3


def text(layers: int, width: int, mlp: int, heads: int, vocabulary: int) -> dict[str, Any]:
    rope = {"rope_theta": 5e6, "mrope_section": [24, 20, 20], "mrope_interleaved": True}
    return {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_attention_heads": heads,
        "num_key_value_heads": heads // 4,
        "head_dim": 128,
        "vocab_size": vocabulary,
        "max_position_embeddings": 262_144,
        "rope_parameters": {"rope_type": "default", **rope},
    }


def vision(layers: int, mlp: int, heads: int, taps: list[int]) -> dict[str, Any]:
    return {
        "depth": layers,
        "hidden_size": 72 * heads,
        "intermediate_size": mlp,
        "num_heads": heads,
        "patch_size": 16,
        "num_position_embeddings": 2304,
        "deepstack_visual_indexes": taps,
    }


SHAPES = {
    "cuda": Shape(
        "Qwen3-VL-8B shape, bf16",
        text(layers=36, width=4096, mlp=12_288, heads=32, vocabulary=151_936),
        vision(layers=27, mlp=4304, heads=16, taps=[8, 16, 24]),
        # A 16:9 frame grows to 22 by 12 tokens: the nearest that is not under the targets' 259.
        frame_tokens=(252, 16_384),
        frames=40,
        reply_tokens=128,
        captions=256,
        concurrent_questions=12,
    ),
    "cpu": Shape(
        "Rehearsal on a small shape",
        text(layers=3, width=256, mlp=768, heads=4, vocabulary=4096),
        vision(layers=3, mlp=538, heads=2, taps=[0, 1, 2]),
        frame_tokens=(4, 64),
        frames=4,
        reply_tokens=32,
        captions=8,
        concurrent_questions=3,
    ),
}
