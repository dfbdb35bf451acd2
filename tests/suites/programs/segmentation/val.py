"""Evaluates as PaddleSeg's `tools/val.py` does, which its wheel lacks."""

from paddleseg.core import evaluate
from paddleseg.utils import load_entire_model
from segment import build

args, _, builder = build()
load_entire_model(builder.model, args.model_path)
evaluate(builder.model, builder.val_dataset)
