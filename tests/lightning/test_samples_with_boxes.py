import torch

from runcast.callbacks.lightning import LogSamples, RunLogger
from support import lit
from support.processes import only_run


def test_a_sample_may_have_boxes_and_masks():
    def draw(module):
        found = [{"boxes": torch.tensor([[1.0, 2, 3, 4]]), "labels": torch.tensor([0])}] * 2
        images, logits = -torch.ones(2, 3, 8, 8), torch.rand(2, 5, 8, 8)
        sample = {"image": images, "boxes": found, "masks": logits, "classes": ["cat"]}
        return {"found": sample, "image": images, "masks": images}

    logger = RunLogger([])
    samples = LogSamples(draw, every_n_epochs=2, value_range=(-1, 1))
    lit.trainer(logger, callbacks=[samples]).fit(lit.Model())
    logger.run.finish()
    assert list(only_run().images) == ["found", "image", "masks"]
    [image] = only_run().media["found"]
    [layer] = image.layers
    assert [box["points"][0] for box in layer["boxes"]] == [[1, 2], [9, 2]]
    assert (len(image.files), image.classes) == (2, {"0": "cat"})
