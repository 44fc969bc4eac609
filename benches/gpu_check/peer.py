"""Save a random model, and time transformers on the first tokens and replies of workloads.js.

    python -m gpu_check.peer FOLDER cuda|cpu

It is a process of its own so that the device is empty again when vlrig starts.
"""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from PIL import Image

from . import random_model
from .programs import FIXTURES
from .shapes import QUESTION, SHAPES


@torch.no_grad()
def main() -> None:
    folder, device = Path(sys.argv[1]), sys.argv[2]
    shape = SHAPES[device]
    model, processor = random_model.build(shape, device)
    random_model.save(model, processor, folder)
    if device == "cpu":
        model.float()
    # The size of the sample video's frames, which this machine may have no library to decode.
    picture = Image.open(FIXTURES / "pictures/coffee.jpg").resize((640, 360))

    def prepare(images: int, words: str) -> Any:
        content = [{"type": "image"}] * images + [{"type": "text", "text": words}]
        message = {"role": "user", "content": content}
        prompt = processor.apply_chat_template([message], add_generation_prompt=True)
        # Resizing on the device is the faster of the processor's two ways.
        pictures = {"images": [picture] * images, "device": device} if images else {}
        return processor(text=prompt, return_tensors="pt", **pictures).to(device)

    def seconds(images: int, words: str, tokens: int) -> float:
        started = time.perf_counter()
        inputs = prepare(images, words)
        # tolist waits for the device.
        [ids] = model.generate(**inputs, max_new_tokens=tokens, do_sample=False).tolist()
        elapsed = time.perf_counter() - started
        assert len(ids) == inputs.input_ids.shape[1] + tokens, "the reply ended early"
        return elapsed

    def decode() -> float:
        whole, first = (seconds(0, "Hello", tokens) for tokens in (shape.reply_tokens, 1))
        return (whole - first) / (shape.reply_tokens - 1)

    # The first round warms up.
    rounds = [(seconds(shape.frames, QUESTION, 1), decode()) for _ in range(1 + shape.rounds)]
    first_token, token = map(statistics.median, zip(*rounds[1:]))
    result = {
        "first_token": first_token,
        "decode": token,
        "prompt_tokens": prepare(shape.frames, QUESTION).input_ids.shape[1],
        "parameters": model.num_parameters(),
        "device": torch.cuda.get_device_name() if device == "cuda" else "CPU",
        "versions": f"transformers {hf.__version__}, torch {torch.__version__}",
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
