"""Predicts as PaddleDetection's `tools/infer.py` does. Its drawing fails under Pillow 10."""

from glob import glob

from detect import build

trainer = build("test")
images = sorted(glob(f"{trainer.cfg.infer_dir}/*"))
trainer.predict(images, trainer.cfg.draw_threshold, visualize=False)
