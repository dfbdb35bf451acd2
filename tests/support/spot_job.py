"""A job for machines that die: it resumes from its checkpoint, which is on another disk."""

import argparse
import os
import time
from pathlib import Path

import runcast

BEST_STEP = 10


def loss_at(step):
    return abs(step - BEST_STEP) + 1


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("backends")
    parser.add_argument("saves", type=Path)
    parser.add_argument("--name")
    parser.add_argument("--until", type=int, default=50)
    parser.add_argument("--pause", type=float, default=0)
    args = parser.parse_args()

    args.saves.mkdir(exist_ok=True)
    last = max((int(path.stem) for path in args.saves.glob("*.pt")), default=-1)
    with runcast.Run(args.backends, id="job", name=args.name) as run:
        run.define_metric("loss", goal="min")
        run.rewind(last)
        print("started", flush=True)
        for step in range(last + 1, args.until):
            run.log_metrics({"loss": loss_at(step)}, step)
            if step % 10 == 0:
                run.log_image("image", [[step / 1000]], step)
                Path("draft").write_text(f"weights of {step}")
                os.replace("draft", saved := args.saves / f"{step}.pt")
                run.log_checkpoint(saved, step, monitor="loss", keep=2)
            time.sleep(args.pause)


if __name__ == "__main__":
    main()
