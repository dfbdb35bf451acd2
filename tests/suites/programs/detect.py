"""Trains as PaddleDetection's `tools/train.py` does, which its wheel lacks."""

from ppdet.core.workspace import load_config, merge_config
from ppdet.engine import Trainer
from ppdet.utils.cli import ArgsParser


def build(mode="train"):
    parser = ArgsParser()
    parser.add_argument("--resume")
    flags = parser.parse_args()
    config = load_config(flags.config)
    merge_config(flags.opt)
    trainer = Trainer(config, mode=mode)
    if mode != "train":
        trainer.load_weights(config.weights)
    if flags.resume:
        trainer.resume_weights(flags.resume)
    return trainer


if __name__ == "__main__":
    build().train(validate=True)
