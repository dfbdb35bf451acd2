"""Reads scikit-learn's digits, and calls its logger when and how PaddleOCR's training loop does.

It needs no PaddleOCR. docs/loops.md shows how to plug the logger into the real one.
"""

import zlib  # noqa: F401  Paddle 2.6 crashes scikit-learn's import unless this comes first.

import paddle
from paddle import nn
from sklearn.datasets import load_digits

from runcast.callbacks.paddle import PaddleOCRLogger

CONFIG = {
    "Global": {"epoch_num": 3, "eval_batch_step": 10, "save_model_dir": "runs/ocr-saves"},
    "runcast": {"backends": ["visualdl", "tensorboard"], "project": "ocr"},
}


def train(config, log_writer):
    settings = config["Global"]
    pixels, labels = load_digits(return_X_y=True)
    pixels, labels = paddle.to_tensor(pixels / 16, "float32"), paddle.to_tensor(labels[:, None])
    paddle.seed(0)
    model = nn.Linear(64, 10)
    optimizer = paddle.optimizer.Adam(0.05, parameters=model.parameters())

    def save(prefix):
        paddle.save(model.state_dict(), f"{settings['save_model_dir']}/{prefix}.pdparams")
        paddle.save(optimizer.state_dict(), f"{settings['save_model_dir']}/{prefix}.pdopt")

    step, best = 0, {"acc": 0}
    for epoch in range(1, settings["epoch_num"] + 1):
        for batch in (slice(start, start + 70) for start in range(0, 1400, 70)):
            loss = nn.functional.cross_entropy(model(pixels[batch]), labels[batch])
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            step += 1
            log_writer.log_metrics(metrics={"loss": float(loss)}, prefix="TRAIN", step=step)
            if step % settings["eval_batch_step"] == 0:
                accuracy = float(paddle.metric.accuracy(model(pixels[1400:]), labels[1400:]))
                log_writer.log_metrics(metrics={"acc": accuracy}, prefix="EVAL", step=step)
                if accuracy >= best["acc"]:
                    best.update(acc=accuracy, best_epoch=epoch)
                    save("best_accuracy")
                log_writer.log_model(is_best=True, prefix="best_accuracy", metadata=best)
        save("latest")
        log_writer.log_model(is_best=False, prefix="latest")
    log_writer.close()
    print(f"Best accuracy: {best['acc']:.3f}")


if __name__ == "__main__":
    train(CONFIG, PaddleOCRLogger(config=CONFIG))
