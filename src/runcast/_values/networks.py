"""One face for a torch `Module` and a Paddle `Layer`. Like `arrays`, it imports neither."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from runcast._values.arrays import is_a


class Network:
    """Looks into a model that it does not own, on the thread that trains it."""

    def __init__(self, model: Any) -> None:
        self.is_torch = is_a(model, "torch.nn", "Module")
        self.model = model.network if is_a(model, "paddle", "Model") else model
        if not (self.is_torch or is_a(self.model, "paddle.nn", "Layer")):
            raise TypeError("it is not a torch Module, Paddle Layer or MXNet symbol")
        self.framework = sys.modules["torch" if self.is_torch else "paddle"]

    def layers(self) -> list[tuple[str, Any]]:
        """The model, with an empty name, and everything in it."""
        if self.is_torch:
            return list(self.model.named_modules())
        return list(self.model.named_sublayers(include_self=True))

    def own_parameters(self, layer: Any) -> list[Any]:
        return list(layer.parameters(**self._no_sublayers))

    @contextlib.contextmanager
    def evaluating(self, *, gradients: bool) -> Iterator[None]:
        """Evaluation mode. Each layer's mode and the framework's random state are put back."""
        modes = [(layer, layer.training) for _, layer in self.layers()]
        with self._set_apart(), self.framework.set_grad_enabled(gradients):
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
            (layer, dict(vars(layer)), list(layer.named_buffers(**self._no_sublayers)))
            for _, layer in self.layers()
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

    def watch(self, layer: Any, before: Callable[..., Any], after: Callable[..., Any]) -> list[Any]:
        """Hook a layer's calls, with its arguments and keywords. Returns the hooks' handles."""
        try:
            pre_hook = layer.register_forward_pre_hook(before, with_kwargs=True)
        except TypeError:  # An older Paddle does not show a hook the keywords.
            pre_hook = layer.register_forward_pre_hook(lambda *call: before(*call, {}))
        add = layer.register_forward_hook if self.is_torch else layer.register_forward_post_hook
        return [pre_hook, add(after)]

    def traceable(self, tensor: Any) -> Any:
        """A copy that has an autograd step of its own, if its type allows one."""
        copy = tensor.detach()
        if self.is_torch:
            copy = copy.clone().requires_grad_() if copy.is_floating_point() else copy
        else:
            copy.stop_gradient = not copy.is_floating_point()
        return copy.clone()

    def identify(self, step: Any) -> Any:
        """What an autograd step is known by."""
        return step if self.is_torch else int(step.node_ptr())

    def steps_before(self, step: Any) -> list[Any]:
        steps = (entry[0] if self.is_torch else entry for entry in step.next_functions)
        return [before for before in steps if before is not None]

    @property
    def _no_sublayers(self) -> dict[str, bool]:
        return {"recurse" if self.is_torch else "include_sublayers": False}

    @contextlib.contextmanager
    def _set_apart(self) -> Iterator[None]:
        """With a random state of its own, and outside torch's inference mode."""
        framework = self.framework
        with contextlib.ExitStack() as stack:
            if self.is_torch:
                gpus = {p.device.index for p in self.model.parameters() if p.device.type == "cuda"}
                stack.enter_context(framework.random.fork_rng(gpus, device_type="cuda"))
                stack.enter_context(framework.inference_mode(False))
            else:
                stack.callback(framework.set_rng_state, framework.get_rng_state())
            yield
