"""Makes Gloo the device's backend. Its collectives run on the group's backend for the CPU, so every group gets one."""

from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from sinter_run.wrapping import around, optional_patch, require_names


def _add_cpu(original: Callable[..., None], config: Any, *args: Any, **kwargs: Any) -> None:
    original(config, *args, **kwargs)
    if "sinter" in config.device_backend_map:
        config.device_backend_map.setdefault("cpu", config.device_backend_map["sinter"])


def apply() -> None:
    if not dist.is_available():
        return
    with optional_patch("the registration of Gloo as the device's backend"):
        require_names(dist.BackendConfig, "device_backend_map")
        around(dist.BackendConfig, "__init__")(_add_cpu)
        dist.Backend.backend_capability["gloo"].append("sinter")
        dist.Backend.default_device_backend_map["sinter"] = "gloo"
