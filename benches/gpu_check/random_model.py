"""A Qwen3-VL checkpoint of a given shape, with random bf16 weights and a stand-in tokenizer."""

import sys
from pathlib import Path
from typing import Any

import torch
import transformers as hf

from .programs import FIXTURES
from .shapes import Shape

sys.path.insert(0, str(FIXTURES))
import tiny_qwen


@torch.no_grad()
def build(shape: Shape, device: str) -> tuple[Any, Any]:
    """The model and its processor. Drawing billions of weights on a CPU would take minutes."""
    tokenizer = tiny_qwen.tokenizer_of(hf.Qwen2Tokenizer)
    pixels = tiny_qwen.pixel_settings(shape.vision["patch_size"], *shape.frame_tokens)
    config = tiny_qwen.config_of(tokenizer, shape.vision, shape.text, tied=False)
    config["text_config"]["vocab_size"] = shape.text["vocab_size"]
    torch.manual_seed(0)
    with torch.device(device):
        model = hf.AutoModelForImageTextToText.from_config(
            hf.Qwen3VLConfig(**config), dtype=torch.bfloat16
        )
    # Control tokens are then never the likeliest, so every reply runs to its full length.
    model.get_output_embeddings().weight[list(tokenizer.added_tokens_decoder)] = 0
    model.generation_config.pad_token_id = tokenizer.pad_token_id
    return model.eval(), tiny_qwen.processor_of(tokenizer, pixels, pixels)


def save(model: Any, processor: Any, folder: Path) -> None:
    """The folder appears only once it is whole."""
    partial = folder.with_suffix(".partial")
    model.save_pretrained(partial, max_shard_size="4GB")
    processor.save_pretrained(partial)
    partial.rename(folder)
