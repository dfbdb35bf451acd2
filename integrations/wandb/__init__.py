"""Weights & Biases, online or in the SDK's offline mode."""

from runcast.integrations.wandb._backend import WandbBackend

__all__ = ["WandbBackend"]
