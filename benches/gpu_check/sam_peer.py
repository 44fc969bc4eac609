"""transformers' SAM on the calls of outlines.js.

    python -m gpu_check.sam_peer save FOLDER cuda|cpu
    python -m gpu_check.sam_peer time FOLDER cuda|cpu BOXES PICTURE...

The first saves a model with random weights, and prints how many. The second prints each picture's
three times, given a JSON list of each one's boxes.
"""

import itertools
import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from PIL import Image

# The config's defaults are sam-vit-base's.
REHEARSAL = {"hidden_size": 64, "num_attention_heads": 2, "num_hidden_layers": 3}


@torch.no_grad()
def save(folder: Path, device: str) -> int:
    torch.manual_seed(0)
    vision = {"initializer_range": 0.02} | (REHEARSAL if device == "cpu" else {})
    model = hf.SamModel(hf.SamConfig(vision_config=vision))
    # The trained scale. The initial one is hundreds of times larger.
    model.shared_image_embedding.positional_embedding.normal_()
    model.save_pretrained(folder)
    hf.SamProcessor(hf.SamImageProcessor()).save_pretrained(folder)
    return int(model.num_parameters())


class Peer:
    def __init__(self, model: str, device: str) -> None:
        dtype = torch.bfloat16 if device == "cuda" else torch.float32
        self.model = hf.SamModel.from_pretrained(model, dtype=dtype).to(device)
        self.processor = hf.SamProcessor.from_pretrained(model)

    @torch.inference_mode()
    def run(self, picture: Path, boxes: list[list[float]]) -> tuple[list[float], list[int]]:
        """The seconds of each call, and the area of each mask.

        The picture is preprocessed and encoded once, within the first call.
        """
        model, times = self.model, [time.perf_counter()]
        image = Image.open(picture).convert("RGB")
        inputs = self.processor(
            image, input_boxes=[boxes], device=model.device, return_tensors="pt"
        )
        features = model.get_image_embeddings(inputs["pixel_values"].to(model.device, model.dtype))
        sizes = inputs["original_sizes"], inputs["reshaped_input_sizes"]
        masks: list[Any] = []
        for some in inputs["input_boxes"].to(model.device).tensor_split([1, 2], dim=1):
            output = model(image_embeddings=features, input_boxes=some, multimask_output=False)
            [whole] = self.processor.post_process_masks(output.pred_masks, *sizes)
            masks.extend(whole.cpu())
            times.append(time.perf_counter())
        seconds = [end - start for start, end in itertools.pairwise(times)]
        return seconds, [int(mask.sum()) for mask in masks]


def main() -> None:
    action, folder, device, *rest = sys.argv[1:]
    if action == "save":
        print(save(Path(folder), device))
        return
    peer, cases = Peer(folder, device), zip(rest[1:], json.loads(rest[0]), strict=True)
    print(json.dumps([peer.run(Path(picture), boxes)[0] for picture, boxes in cases]))


if __name__ == "__main__":
    main()
