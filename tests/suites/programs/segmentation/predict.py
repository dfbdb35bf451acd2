"""Predicts as PaddleSeg's `tools/predict.py` does, which its wheel lacks."""

from paddleseg.core import predict
from paddleseg.transforms import Compose
from segment import build

args, _, builder = build()
predict(builder.model, args.model_path, Compose(builder.val_transforms), [args.image_path])
