"""The load of NVIDIA's GPUs, through NVML, which creates no CUDA context."""

from __future__ import annotations

import contextlib
from typing import Any

from runcast._errors import log
from runcast._hooks.imports import import_safely, is_installed

_GB = 1 << 30


class Gpus:
    """Owns one initialisation of NVML. One thread uses it. With no driver, it samples nothing."""

    def __init__(self) -> None:
        self._nvml: Any = None
        if is_installed("pynvml"):
            nvml = import_safely("pynvml")
            try:
                nvml.nvmlInit()
                self._nvml = nvml
            except nvml.NVMLError as error:
                log.debug("no GPU is sampled: %s", error)

    def sample(self) -> dict[str, float]:
        values: dict[str, float] = {}
        if self._nvml:
            with self._if_supported():
                for index in range(self._nvml.nvmlDeviceGetCount()):
                    values.update({f"gpu/{index}/{k}": v for k, v in self._of(index).items()})
        return values

    def describe(self) -> dict[str, Any]:
        nvml = self._nvml
        if nvml:
            with self._if_supported():
                gpus = [
                    nvml.nvmlDeviceGetHandleByIndex(i) for i in range(nvml.nvmlDeviceGetCount())
                ]
                sizes = (round(nvml.nvmlDeviceGetMemoryInfo(gpu).total / _GB) for gpu in gpus)
                cuda = nvml.nvmlSystemGetCudaDriverVersion()
                return {
                    "gpu_count": len(gpus),
                    "gpu_type": ", ".join(nvml.nvmlDeviceGetName(gpu) for gpu in gpus),
                    "gpu_memory": ", ".join(f"{size}GB" for size in sizes),
                    "gpu_driver_version": nvml.nvmlSystemGetDriverVersion(),
                    "gpu_driver_cuda_version": f"{cuda // 1000}.{cuda % 1000 // 10}",
                }
        return {"gpu_count": 0} if nvml is None and is_installed("pynvml") else {}

    def close(self) -> None:
        if self._nvml:
            with self._if_supported():
                self._nvml.nvmlShutdown()  # NVML counts these, so the user's own use goes on.

    def _of(self, index: int) -> dict[str, float]:
        nvml, values = self._nvml, {}
        with self._if_supported():
            gpu = nvml.nvmlDeviceGetHandleByIndex(index)
            with self._if_supported():
                values["percent"] = float(nvml.nvmlDeviceGetUtilizationRates(gpu).gpu)
            with self._if_supported():
                memory = nvml.nvmlDeviceGetMemoryInfo(gpu)
                values["memory_gb"] = memory.used / _GB
                values["memory_percent"] = 100 * memory.used / max(1, memory.total)
            with self._if_supported():
                values["power_w"] = nvml.nvmlDeviceGetPowerUsage(gpu) / 1000
            with self._if_supported():
                degrees = nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU)
                values["temperature_c"] = float(degrees)
        return values

    def _if_supported(self) -> contextlib.AbstractContextManager[None]:
        """A GPU in MIG mode reports no utilisation, and a job may be barred from another's GPU."""
        return contextlib.suppress(self._nvml.NVMLError)
