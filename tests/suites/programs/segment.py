"""Trains as PaddleSeg's `tools/train.py` does, which its wheel lacks."""

import argparse

import paddle
from paddleseg.core import train
from paddleseg.cvlibs import Config, SegBuilder
from paddleseg.utils import set_seed


def build():
    parser = argparse.ArgumentParser()
    parser.add_argument("--config")
    parser.add_argument("--iters", type=int)
    parser.add_argument("--resume_model")
    parser.add_argument("--save_interval", type=int)
    parser.add_argument("--log_iters", type=int)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--use_vdl", action="store_true")
    parser.add_argument("--do_eval", action="store_true")
    parser.add_argument("--model_path")
    parser.add_argument("--image_path")
    args = parser.parse_args()

    set_seed(args.seed)
    config = Config(args.config, iters=args.iters)
    # Release 2.8 expects a loss or a sum to have one dimension, and those of Paddle 3 have none.
    concat = paddle.concat
    paddle.concat = lambda parts, *a, **k: concat(
        [paddle.atleast_1d(part) for part in parts], *a, **k
    )
    return args, config, SegBuilder(config)


if __name__ == "__main__":
    args, config, builder = build()
    [loss] = builder.loss["types"]
    losses = {"types": [lambda logits, labels: loss(logits, labels).reshape([1])], "coef": [1]}
    train(
        builder.model,
        builder.train_dataset,
        builder.val_dataset if args.do_eval else None,
        builder.optimizer,
        iters=config.iters,
        batch_size=config.batch_size,
        resume_model=args.resume_model,
        save_interval=args.save_interval,
        log_iters=args.log_iters,
        use_vdl=args.use_vdl,
        losses=losses,
    )
