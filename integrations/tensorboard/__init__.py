"""TensorBoard, written as its own protobuf records."""

from runcast.integrations.tensorboard._backend import TensorBoardBackend

__all__ = ["TensorBoardBackend"]
