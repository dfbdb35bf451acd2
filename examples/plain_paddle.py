"""A plain Paddle script: it classifies digits, logs to VisualDL, and saves and loads its model.

It knows nothing of runcast. To see it in ClearML:

    runcast exec --to clearml --project digits -- examples/plain_paddle.py --epochs 5
"""

import argparse
import zlib  # noqa: F401  Paddle 2.6 crashes scikit-learn's import unless this comes first.

import paddle
from paddle import nn
from sklearn.datasets import load_digits
from visualdl import LogWriter

TRAINING_SAMPLES = 1438


def main():
    parser = argparse.ArgumentParser(description="Classify scikit-learn's digits.")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--output", default="output")
    args = parser.parse_args()

    paddle.seed(0)
    digits = load_digits()
    pixels = paddle.to_tensor(digits.data / 16, "float32")
    labels = paddle.to_tensor(digits.target[:, None])
    network = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = paddle.optimizer.Adam(args.lr, parameters=network.parameters())

    def accuracy():
        scores = network(pixels[TRAINING_SAMPLES:])
        return float(paddle.metric.accuracy(scores, labels[TRAINING_SAMPLES:]))

    step, best = 0, 0.0
    with LogWriter(f"{args.output}/log") as writer:
        writer.add_image("digit", (digits.images[0] * 15).astype("uint8"), 0, dataformats="HW")
        for _ in range(args.epochs):
            order = paddle.randperm(TRAINING_SAMPLES)
            for start in range(0, TRAINING_SAMPLES, args.batch_size):
                batch = order[start : start + args.batch_size]
                loss = nn.functional.cross_entropy(network(pixels[batch]), labels[batch])
                loss.backward()
                optimizer.step()
                optimizer.clear_grad()
                step += 1
                writer.add_scalar("train/loss", float(loss), step)
            score = accuracy()
            writer.add_scalar("eval/accuracy", score, step)
            writer.add_histogram("weights", network[0].weight.numpy(), step)
            if score > best:
                best = score
                paddle.save(network.state_dict(), f"{args.output}/best.pdparams")
                paddle.save(optimizer.state_dict(), f"{args.output}/best.pdopt")

    network.set_state_dict(paddle.load(f"{args.output}/best.pdparams"))
    paddle.jit.save(network, f"{args.output}/inference", [paddle.static.InputSpec([None, 64])])
    print(f"Best accuracy: {accuracy():.3f}")


if __name__ == "__main__":
    main()
