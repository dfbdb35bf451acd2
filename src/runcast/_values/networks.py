"""One face for a torch `Module` and a Paddle `Layer`. Like `arrays`, it imports neither."""

from __future__ import annotations

import contextlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from typing import Any


class Network(ABC):
    """Looks into a model that it does not own, on the thread that trains it."""

    def __init__(self, model: Any, framework: Any) -> None:
        self.model = model
        self._framework = framework

    @staticmethod
    def of(model: Any) -> Network:
        torch, paddle = sys.modules.get("torch"), sys.modules.get("paddle")
        if torch and isinstance(model, torch.nn.Module):
            return _Torch(model, torch)
        if paddle and isinstance(model, (paddle.nn.Layer, paddle.Model)):
            return _Paddle(model.network if isinstance(model, paddle.Model) else model, paddle)
        raise TypeError("it is not a torch Module, Paddle Layer or MXNet symbol")

    @contextlib.contextmanager
    def evaluating(self, *, gradients: bool) -> Iterator[None]:
        """Evaluation mode. Each layer's mode and the framework's random state are put back."""
        modes = [(layer, layer.training) for _, layer in self.layers()]
        with self._own_random_state(), self._gradients(gradients):
            try:
                self.model.eval()
                yield
            finally:
                # A layer may override these methods, as LoRA's do to merge their weights.
                if any(mode for _, mode in modes):
                    self.model.train()
                for layer, mode in modes:
                    layer.training = mode

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Undo what a call does to buffers and attributes, as an observer or a cache would."""
        before = [
            (layer, dict(vars(layer)), self._own_buffers(layer)) for _, layer in self.layers()
        ]
        try:
            for layer, _, buffers in before:
                for name, buffer in buffers:
                    setattr(layer, name, buffer.clone())
            yield
        finally:
            for layer, attributes, buffers in before:
                for name, buffer in buffers:
                    setattr(layer, name, buffer)
                vars(layer).clear()
                vars(layer).update(attributes)

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, self._framework.Tensor)

    @abstractmethod
    def layers(self) -> list[tuple[str, Any]]:
        """The model, with an empty name, and everything in it."""

    @abstractmethod
    def own_parameters(self, layer: Any) -> list[Any]: ...

    @abstractmethod
    def watch(self, layer: Any, before: Callable[..., Any], after: Callable[..., Any]) -> list[Any]:
        """Hook a layer's calls, with its arguments and keywords. Returns the hooks' handles."""

    @abstractmethod
    def traceable(self, tensor: Any) -> Any:
        """A copy that has an autograd step of its own, if its type allows one."""

    @abstractmethod
    def identify(self, step: Any) -> Hashable:
        """What an autograd step is known by."""

    @abstractmethod
    def steps_before(self, step: Any) -> list[Any]: ...

    @abstractmethod
    def _own_buffers(self, layer: Any) -> list[tuple[str, Any]]: ...

    @abstractmethod
    def _own_random_state(self) -> contextlib.AbstractContextManager[Any]: ...

    @abstractmethod
    def _gradients(self, enabled: bool) -> contextlib.AbstractContextManager[Any]: ...


class _Torch(Network):
    """A `Network` over a torch `Module`."""

    def layers(self) -> list[tuple[str, Any]]:
        return list(self.model.named_modules())

    def own_parameters(self, layer: Any) -> list[Any]:
        return list(layer.parameters(recurse=False))

    def watch(self, layer: Any, before: Callable[..., Any], after: Callable[..., Any]) -> list[Any]:
        pre_hook = layer.register_forward_pre_hook(before, with_kwargs=True)
        return [pre_hook, layer.register_forward_hook(after)]

    def traceable(self, tensor: Any) -> Any:
        copy = tensor.detach().clone()
        return copy.requires_grad_().clone() if copy.is_floating_point() else copy

    def identify(self, step: Any) -> Hashable:
        return step  # type: ignore[no-any-return]

    def steps_before(self, step: Any) -> list[Any]:
        return [before for before, _ in step.next_functions if before is not None]

    def _own_buffers(self, layer: Any) -> list[tuple[str, Any]]:
        return list(layer.named_buffers(recurse=False))

    def _own_random_state(self) -> contextlib.AbstractContextManager[Any]:
        devices = {p.device.index for p in self.model.parameters() if p.device.type == "cuda"}
        return self._framework.random.fork_rng(devices, device_type="cuda")  # type: ignore[no-any-return]

    @contextlib.contextmanager
    def _gradients(self, enabled: bool) -> Iterator[None]:
        with self._framework.inference_mode(False), self._framework.set_grad_enabled(enabled):
            yield


class _Paddle(Network):
    """A `Network` over a Paddle `Layer`."""

    def layers(self) -> list[tuple[str, Any]]:
        return list(self.model.named_sublayers(include_self=True))

    def own_parameters(self, layer: Any) -> list[Any]:
        return list(layer.parameters(include_sublayers=False))

    def watch(self, layer: Any, before: Callable[..., Any], after: Callable[..., Any]) -> list[Any]:
        try:
            pre_hook = layer.register_forward_pre_hook(before, with_kwargs=True)
        except TypeError:  # An older Paddle does not show a hook the keywords.
            pre_hook = layer.register_forward_pre_hook(lambda *call: before(*call, {}))
        return [pre_hook, layer.register_forward_post_hook(after)]

    def traceable(self, tensor: Any) -> Any:
        copy = tensor.detach()
        copy.stop_gradient = not copy.is_floating_point()
        return copy.clone()

    def identify(self, step: Any) -> Hashable:
        return int(step.node_ptr())

    def steps_before(self, step: Any) -> list[Any]:
        return [before for before in step.next_functions if before is not None]

    def _own_buffers(self, layer: Any) -> list[tuple[str, Any]]:
        return list(layer.named_buffers(include_sublayers=False))

    @contextlib.contextmanager
    def _own_random_state(self) -> Iterator[None]:
        state = self._framework.get_rng_state()
        try:
            yield
        finally:
            self._framework.set_rng_state(state)

    def _gradients(self, enabled: bool) -> contextlib.AbstractContextManager[Any]:
        return self._framework.set_grad_enabled(enabled)  # type: ignore[no-any-return]
