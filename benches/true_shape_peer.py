#!/usr/bin/env python3
"""Save a random model of SmolVLM-256M's shape, and time transformers on it as warm_calls.js runs.

    true_shape_peer.py FOLDER cuda|cpu FRAMES TOKENS

Its time to the first token starts from decoded pictures; vlrig's also decodes the video.
"""

import json
import sys
import time
from pathlib import Path

import torch
from PIL import Image

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
sys.path.insert(0, str(FIXTURES))
from make_tiny_checkpoints import idefics3, idefics3_processor


def main() -> None:
    folder, device, frames, tokens = sys.argv[1], sys.argv[2], *map(int, sys.argv[3:5])
    processor = idefics3_processor(tile=512, tokens_per_tile=64)
    processor.image_processor.size = {"longest_edge": 2048}
    vision = {"hidden_size": 768, "num_attention_heads": 12, "image_size": 512, "patch_size": 16}
    text = {
        "vocab_size": 49280,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "max_position_embeddings": 8192,
    }
    torch.manual_seed(0)
    model = idefics3(processor, vision, text, scale_factor=4).to(torch.bfloat16).eval()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    model.to(device, torch.bfloat16 if device == "cuda" else torch.float32)
    picture = Image.open(FIXTURES / "pictures/coffee.jpg").resize((640, 360))

    def seconds(images: int, words: str, new_tokens: int) -> float:
        started = time.perf_counter()
        content = [{"type": "image"}] * images + [{"type": "text", "text": words}]
        message = {"role": "user", "content": content}
        prompt = processor.apply_chat_template([message], add_generation_prompt=True)
        pictures = [picture] * images or None
        inputs = processor(
            text=prompt, images=pictures, do_image_splitting=False, return_tensors="pt"
        ).to(device, model.dtype)
        # tolist waits for the device.
        model.generate(**inputs, min_new_tokens=new_tokens, max_new_tokens=new_tokens).tolist()
        return time.perf_counter() - started

    seconds(frames, "Warm up.", 2)
    first_token = seconds(frames, "Describe them.", 1)
    print(json.dumps({"first_token": first_token, "decode": seconds(0, "Hello", tokens) / tokens}))


if __name__ == "__main__":
    main()
