"""Model graphs, in one form for torch, Paddle and MXNet.

A model is run once. Hooks see its innermost layers, and autograd's records show the operations
between them, such as the sum of a skip connection. Unlike the frameworks' own tracers this takes
any control flow, and converts nothing in the model.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import json
import math
import re
import sys
from collections.abc import Callable, Hashable, Mapping, MutableMapping
from typing import Any

from runcast._errors import describe
from runcast._media.pending import EncodeContext, PendingMedia
from runcast._ranks.shards import is_sharded
from runcast._values.arrays import is_a
from runcast._values.hparams import unused
from runcast._values.networks import Network
from runcast.events import Graph, GraphNode

_BYTES_PER_NODE = 500


def capture(model: Any, inputs: Any) -> PendingMedia:
    warning = None
    if type(model).__module__.startswith("mxnet.") or hasattr(model, "hybridize"):
        nodes = _nodes_of_symbol(model)
    else:
        network = Network(_without_ddp(model))
        nodes = [
            _node(name or "model", type(layer).__name__, [], _size(network.own_parameters(layer)))
            for name, layer in network.layers()
        ]
        try:
            if inputs is not None and is_sharded(model):
                raise RuntimeError("it is sharded, and a pass would wait for the other ranks")
            nodes = nodes if inputs is None else _Trace(network).run(inputs)
        except Exception as error:  # A user's model can raise anything.
            warning = f"only the layers are listed, as it could not be traced ({describe(error)})"

    def encode(context: EncodeContext) -> dict[str, Any]:
        if warning:
            context.notice(warning)
        return {"nodes": nodes}

    return PendingMedia(Graph, len(nodes) * _BYTES_PER_NODE, encode)


def _without_ddp(model: Any) -> Any:
    """A pass through DDP waits for the other ranks' buffers. Fabric's wrapper holds a DDP."""
    layers = model.modules() if hasattr(type(model), "modules") else ()
    is_wrapped = any(is_a(one, "torch.nn.parallel", "DistributedDataParallel") for one in layers)
    return getattr(model, "module", model) if is_wrapped else model


def _node(name: str, operation: str, inputs: list[str], parameters: int = 0) -> GraphNode:
    return GraphNode(name=name, operation=operation, inputs=inputs, shape=[], parameters=parameters)


def _size(parameters: list[Any]) -> int:
    return sum(math.prod(getattr(one, "ds_shape", one.shape)) for one in parameters)


def _nodes_of_symbol(model: Any) -> list[GraphNode]:
    if not hasattr(model, "tojson"):
        # A hybridized block keeps its symbol under a private name, which mxboard reads too.
        cached = getattr(model, "_cached_graph", None)
        model = cached[1] if cached else model(sys.modules["mxnet"].sym.var("data"))
    names: list[str] = []
    nodes: dict[str, GraphNode] = {}
    for entry in json.loads(model.tojson())["nodes"]:  # Each comes after its inputs.
        names.append(name := unused(entry["name"], nodes))
        inputs = [names[index] for index, *_ in entry["inputs"]]
        nodes[name] = _node(name, entry["op"].replace("null", "Variable"), inputs)
    return list(nodes.values())


def _call(model: Any, inputs: Any) -> Any:
    """A mapping gives the keywords, if it can."""
    is_mapping = isinstance(inputs, Mapping)
    if is_mapping and inputs.keys() <= inspect.signature(model.forward).parameters.keys():
        return model(**inputs)
    return model(*inputs) if isinstance(inputs, (tuple, list)) else model(inputs)


class _Trace:
    """Collects the nodes of one forward pass, on the thread that runs it."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._nodes: dict[str, GraphNode] = {}
        self._of_step: dict[Hashable, list[str]] = {}
        self._of_tensor: dict[int, str] = {}
        self._alive: list[Any] = []  # So that no address is used twice.
        self._counted: set[int] = set()
        self._calls: list[tuple[list[str], int]] = []

    def run(self, inputs: Any) -> list[GraphNode]:
        network = self._network
        with contextlib.ExitStack() as stack:
            stack.enter_context(network.evaluating(gradients=True))
            stack.enter_context(network.unchanged())
            for name, layer in network.layers():
                if next(iter(layer.children()), None) is None or network.own_parameters(layer):
                    after = functools.partial(self._after, name or "model")
                    for handle in network.watch(layer, self._before, after):
                        stack.callback(handle.remove)
            inputs = self._map(inputs, lambda one: self._emit(one, self._add("input", "Input", [])))
            sources = self._sources(_call(network.model, inputs))
        self._add("output", "Output", sources)
        return list(self._nodes.values())

    def _before(self, layer: Any, arguments: Any, keywords: Any) -> None:
        self._calls.append((self._sources((arguments, keywords)), len(self._nodes)))

    def _after(self, name: str, layer: Any, arguments: Any, outputs: Any) -> Any:
        sources, count_before = self._calls.pop()
        parameters = layer.parameters()
        if len(self._nodes) > count_before:  # The layers inside it speak for themselves.
            sources, parameters = self._sources(outputs), self._network.own_parameters(layer)
        fresh = [parameter for parameter in parameters if id(parameter) not in self._counted]
        self._counted.update(map(id, fresh))
        node = self._add(name, type(layer).__name__, sources, _size(fresh))
        return self._map(outputs, lambda tensor: self._emit(tensor, node))

    def _add(self, name: str, operation: str, inputs: list[str], parameters: int = 0) -> GraphNode:
        name = unused(name, self._nodes)
        self._nodes[name] = _node(name, operation, inputs, parameters)
        return self._nodes[name]

    def _emit(self, tensor: Any, node: GraphNode) -> Any:
        """Stand a copy in for a node's result, so that even a frozen layer leaves a trail."""
        stand_in = self._network.traceable(tensor)
        node["shape"] = node["shape"] or list(stand_in.shape)
        self._alive.append(stand_in)
        self._of_tensor[id(stand_in)] = node["name"]
        if stand_in.grad_fn is not None:
            self._alive.append(stand_in.grad_fn)
            self._of_step[self._network.identify(stand_in.grad_fn)] = [node["name"]]
        return stand_in

    def _sources(self, value: Any) -> list[str]:
        names: list[str] = []

        def look(tensor: Any) -> Any:
            if tensor.grad_fn is not None:
                names.extend(self._walk_back(tensor.grad_fn))
            elif id(tensor) in self._of_tensor:
                names.append(self._of_tensor[id(tensor)])
            return tensor

        self._map(value, look)
        return list(dict.fromkeys(names))

    def _walk_back(self, last: Any) -> list[str]:
        """Add the operations that led to a step. Those that no input reaches are left out."""
        known, identify, waiting = self._of_step, self._network.identify, [last]
        while waiting:
            step = waiting.pop()
            if identify(step) in known:
                continue
            before = self._network.steps_before(step)
            if missing := [other for other in before if identify(other) not in known]:
                waiting += [step, *missing]
                continue
            inputs = list(dict.fromkeys(n for other in before for n in known[identify(other)]))
            operation = re.sub(r"(Backward|GradNode).*", "", step.name())
            added = inputs and [self._add(operation.lower(), operation, inputs)["name"]]
            known[identify(step)] = added
            self._alive.append(step)
        return known[identify(last)]

    def _map(self, value: Any, change: Callable[[Any], Any]) -> Any:
        if isinstance(value, self._network.framework.Tensor):
            return change(value)
        if isinstance(value, Mapping):
            changed = copy.copy(value) if isinstance(value, MutableMapping) else {}
            for key, item in value.items():
                changed[key] = self._map(item, change)
            return changed if isinstance(value, MutableMapping) else value
        if isinstance(value, (tuple, list)):
            items = [self._map(item, change) for item in value]
            return type(value)(items) if type(value) in (tuple, list) else value
        return value
