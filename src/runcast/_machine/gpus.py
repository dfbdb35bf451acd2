"""The load of NVIDIA's GPUs, through NVML, which creates no CUDA context."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable
from typing import Any

from runcast._errors import log
from runcast._hooks.imports import import_safely, is_installed

_GB = 1 << 30


def visible_gpus() -> str | None:
    return os.environ.get("CUDA_VISIBLE_DEVICES")


class Gpus:
    """Owns one initialisation of NVML. One thread uses it. With no driver, it samples nothing."""

    def __init__(self, visible: str | None) -> None:
        """`visible` is the job's `visible_gpus()`."""
        self._names = visible
        self._nvml: Any = None
        if is_installed("pynvml"):
            nvml = import_safely("pynvml")
            try:
                nvml.nvmlInit()
                self._nvml = nvml
            except nvml.NVMLError as error:
                log.debug("no GPU is sampled: %s", error)

    def sample(self) -> dict[str, float]:
        gpus = self._visible().items()
        return {f"gpu/{index}/{k}": v for index, gpu in gpus for k, v in self._of(gpu).items()}

    def describe(self) -> dict[str, Any]:
        if (nvml := self._nvml) is None:
            return {"gpu_count": 0} if is_installed("pynvml") else {}
        gpus = self._visible().values()
        names = (self._ask(nvml.nvmlDeviceGetName, gpu) or "unknown" for gpu in gpus)
        memories = (self._ask(nvml.nvmlDeviceGetMemoryInfo, gpu) for gpu in gpus)
        sizes = (f"{round(memory.total / _GB)}GB" if memory else "unknown" for memory in memories)
        cuda = self._ask(nvml.nvmlSystemGetCudaDriverVersion)
        details = {
            "gpu_type": ", ".join(names),
            "gpu_memory": ", ".join(sizes),
            "gpu_driver_version": self._ask(nvml.nvmlSystemGetDriverVersion),
            "gpu_driver_cuda_version": cuda and f"{cuda // 1000}.{cuda % 1000 // 10}",
        }
        return {"gpu_count": len(gpus), **{key: text for key, text in details.items() if text}}

    def close(self) -> None:
        if self._nvml:
            self._ask(self._nvml.nvmlShutdown)  # NVML counts these, so the user's own use goes on.

    def _visible(self) -> dict[int, Any]:
        """The handles by their numbers. NVML itself ignores `CUDA_VISIBLE_DEVICES`."""
        nvml = self._nvml
        count = self._ask(nvml.nvmlDeviceGetCount) if nvml else 0
        gpus = {i: self._ask(nvml.nvmlDeviceGetHandleByIndex, i) for i in range(count or 0)}
        names = self._names
        if names is not None and "MIG-" not in names:  # A slice's name does not tell its GPU.
            found = (self._number_of(name.strip(), gpus) for name in names.split(","))
            # As in CUDA, the list ends at the first entry that names no GPU.
            gpus = {i: gpus[i] for i in itertools.takewhile(gpus.__contains__, found)}
        return {index: gpu for index, gpu in gpus.items() if gpu}

    def _number_of(self, name: str, gpus: dict[int, Any]) -> int:
        """A name is a number, or the beginning of a UUID."""
        if not name.startswith("GPU-"):
            return int(name) if name.isdecimal() else -1
        uuids = {i: self._ask(self._nvml.nvmlDeviceGetUUID, gpu) for i, gpu in gpus.items() if gpu}
        return next((index for index, uuid in uuids.items() if str(uuid).startswith(name)), -1)

    def _of(self, gpu: Any) -> dict[str, float]:
        nvml, values = self._nvml, {}
        if rates := self._ask(nvml.nvmlDeviceGetUtilizationRates, gpu):
            values["percent"] = float(rates.gpu)
        if memory := self._ask(nvml.nvmlDeviceGetMemoryInfo, gpu):
            values["memory_gb"] = memory.used / _GB
            values["memory_percent"] = 100 * memory.used / max(1, memory.total)
        if milliwatts := self._ask(nvml.nvmlDeviceGetPowerUsage, gpu):
            values["power_w"] = milliwatts / 1000
        if degrees := self._ask(nvml.nvmlDeviceGetTemperature, gpu, nvml.NVML_TEMPERATURE_GPU):
            values["temperature_c"] = float(degrees)
        return values

    def _ask(self, query: Callable[..., Any], *arguments: Any) -> Any:
        """None if it is refused, as a GPU in MIG mode refuses some, or if it is not UTF-8."""
        with contextlib.suppress(self._nvml.NVMLError, UnicodeDecodeError):
            return query(*arguments)
