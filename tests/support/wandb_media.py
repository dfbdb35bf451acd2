"""W&B's kinds of media. A spawned child can import these, unlike a test's own module."""

import numpy as np
import torch

IMAGE = np.full((8, 10, 3), 9, np.uint8)
MASK = np.repeat([0, 1], 40).reshape(8, 10)
FRACTIONS = {"minX": 0.1, "minY": 0.25, "maxX": 0.5, "maxY": 0.75}
CORNERS = {"minX": 1, "minY": 2, "maxX": 5, "maxY": 6}


def marks():
    """Both layers use the id 1, for different classes."""
    boxes = [
        {"position": FRACTIONS, "class_id": 1, "scores": {"sure": 0.5}, "box_caption": "Tom"},
        {"position": {"middle": [3, 4], "width": 4, "height": 4}, "domain": "pixel", "class_id": 2},
    ]
    return {
        "boxes": {"found": {"box_data": boxes, "class_labels": {1: "cat", 2: "dog"}}},
        "masks": {"truth": {"mask_data": MASK, "class_labels": {0: "sky", 1: "road"}}},
    }


def log_everything(logger):
    import wandb
    from matplotlib.figure import Figure

    image = torch.from_numpy(IMAGE).permute(2, 0, 1)
    logger.log_image("val/plain", [image], 1, **{name: [v] for name, v in marks().items()})
    logger.log_metrics({"object": wandb.Image(IMAGE, caption="a", **marks())}, 2)
    logger.log_image("figure", [Figure((1, 1))], 3)
    logger.log_table("table", ["picture", "n"], [[wandb.Image(IMAGE, **marks()), 1]], step=4)
    logger.experiment.log({"spread": wandb.Histogram([1, 1, 3], num_bins=2)}, step=5)
    logger.experiment.config.update({"size": 3})
    logger.experiment.summary["noted"] = 5
    logger.experiment.define_metric("score", step_metric="seen")
    logger.experiment.log({"score": 0.5, "seen": 70}, step=6)
    logger.finalize("success")
