"""Fits a point's path to a circle, and reports it as a motion-diffusion project would.

python examples/train_platform.py --train_platform_type TensorboardPlatform
tensorboard --logdir runs/circle
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from runcast.callbacks import platforms


def render(path, file):
    frames = [Image.new("RGB", (64, 64), "white") for _ in path]
    for frame, (x, y) in zip(frames, 32 + 24 * path, strict=True):
        ImageDraw.Draw(frame).ellipse((x - 3, y - 3, x + 3, y + 3), fill="navy")
    file.parent.mkdir(parents=True, exist_ok=True)
    frames[0].save(file, save_all=True, append_images=frames[1:], duration=60, loop=0)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--save_dir", default="runs/circle")
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument(
        "--train_platform_type", default="TensorboardPlatform", choices=platforms.__all__
    )
    args = parser.parse_args()
    platform = getattr(platforms, args.train_platform_type)(args.save_dir)
    platform.report_args(args, name="Args")

    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    path = np.random.default_rng(0).uniform(-1, 1, circle.shape)
    for step in range(1, 41):
        path -= args.lr * (path - circle)
        platform.report_scalar("mse", np.mean((path - circle) ** 2), step, group_name="Loss")
        if step % 20 == 0:
            samples = Path(args.save_dir, f"samples_{step}")
            render(path, samples / "fitted.gif")
            render(circle, samples / "target.gif")
            platform.report_video_list("motion", samples, step, group_name="Samples")
    platform.close()


if __name__ == "__main__":
    main()
