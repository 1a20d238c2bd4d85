"""Lightning's Trainer and Fabric get an accelerator named "sinter", which "auto" and "gpu" choose.

Their connectors give any accelerator that they do not know the CPU and CUDA's autocast, so both choices are wrapped.
"""

from collections.abc import Callable
from typing import Any

import torch

from sinter_run.redirect import redirected
from sinter_run.wrapping import around, optional_patch, replace_attribute, require_names
from torch_sinter.integrations.adapter import Adapter

DEVICE = torch.device("sinter", 0)


def _accelerator_class(base: type) -> type:
    class SinterAccelerator(base):  # type: ignore[misc]
        def setup_device(self, device: torch.device) -> None:
            if device.type != DEVICE.type:
                raise ValueError(f"sinter: the accelerator is Sinter, but the strategy's device is {device}")

        def teardown(self) -> None:
            pass

        def get_device_stats(self, device: object) -> dict[str, Any]:
            return {name: x for name, x in torch.get_device_module(DEVICE).stats().items() if isinstance(x, int)}

        @staticmethod
        def parse_devices(devices: object) -> int:
            if devices not in (1, "1", -1, "-1", [0], "0,"):
                raise ValueError(f"sinter: Lightning can use one device, but devices={devices!r} was asked for")
            return 1

        @staticmethod
        def get_parallel_devices(devices: object) -> list[torch.device]:
            return [DEVICE]

        @staticmethod
        def auto_device_count() -> int:
            return 1

        @staticmethod
        def is_available() -> bool:
            return True

        @staticmethod
        def name() -> str:
            return "sinter"

    return SinterAccelerator


def _adapt_connector(module: Any) -> None:
    is_trainer = hasattr(module, "_AcceleratorConnector")
    connector = module._AcceleratorConnector if is_trainer else module._Connector
    registry = module.AcceleratorRegistry if is_trainer else module.ACCELERATOR_REGISTRY
    accelerator = _accelerator_class(module.Accelerator)
    require_names(connector, "_accelerator_flag", "_choose_strategy", "_check_config_and_set_final_flags")
    require_names(module, "SingleDeviceStrategy")
    for name in ("_choose_auto_accelerator", "_choose_gpu_accelerator_backend"):
        require_names(connector, name)
        replace_attribute(connector, name, staticmethod(lambda: "sinter"))

    # Where mps is available, this check takes "auto" and "gpu" to mean mps, and refuses every DDP strategy.
    @around(connector, "_check_config_and_set_final_flags")
    def check_config(
        original: Callable[..., None], self: Any, strategy: Any, accelerator: Any, *args: Any, **kwargs: Any
    ) -> None:
        has_devices = getattr(strategy, "accelerator", None) or getattr(strategy, "parallel_devices", None)
        if accelerator in ("auto", "gpu") and not has_devices:
            accelerator = "sinter"
        original(self, strategy, redirected(accelerator), *args, **kwargs)

    @around(connector, "_set_parallel_devices_and_init_accelerator")
    def set_accelerator(original: Callable[..., None], self: Any) -> None:
        if isinstance(self._accelerator_flag, str) and self._accelerator_flag in ("cuda", "mps"):
            self._accelerator_flag = redirected(self._accelerator_flag)
        original(self)

    @around(connector, "_choose_strategy")
    def choose_strategy(original: Callable[..., Any], self: Any) -> Any:
        strategy = original(self)
        is_sinter = isinstance(self.accelerator, accelerator) and isinstance(strategy, module.SingleDeviceStrategy)
        return module.SingleDeviceStrategy(DEVICE) if is_sinter else strategy

    registry.register("sinter", accelerator, description="Sinter", override=True)  # last, since it cannot be undone

    with optional_patch(f"the adapter of {module.__name__} for mixed precision"):
        flag = "_precision_flag" if is_trainer else "_precision_input"
        plugin = "_precision_plugin_flag" if is_trainer else "_precision_instance"
        require_names(connector, "_check_and_init_precision", "MixedPrecision", flag, plugin)

        @around(connector, "_check_and_init_precision")
        def choose_precision(original: Callable[..., Any], self: Any) -> Any:
            is_mixed = getattr(self, flag) in ("16-mixed", "bf16-mixed") and getattr(self, plugin) is None
            if is_mixed and isinstance(self.accelerator, accelerator):
                return module.MixedPrecision(getattr(self, flag), DEVICE.type)
            return original(self)


def _adapt_ddp(module: Any) -> None:
    """For any device but the CPU, the strategy gives DDP device indices, and creates a CUDA stream."""
    name = "determine_ddp_device_ids"
    name = name if hasattr(module.DDPStrategy, name) else f"_{name}"  # in Fabric
    require_names(module.DDPStrategy, name, "root_device")

    @around(module.DDPStrategy, name)
    def get_device_ids(original: Callable[..., Any], strategy: Any) -> Any:
        return None if strategy.root_device.type == DEVICE.type else original(strategy)


def _adapt_batch_size_finder(module: Any) -> None:
    """It knows a lack of memory by the words of CUDA's message, and expects it during the trial."""
    require_names(module, "_try_loop_run", "is_oom_error")

    @around(module, "_try_loop_run")
    def try_batch_size(original: Callable[..., None], trainer: Any, *args: Any) -> None:
        try:
            original(trainer, *args)
            torch.get_device_module(DEVICE).synchronize()
        finally:
            trainer.lightning_module.zero_grad()  # lost gradients could not be moved back to the CPU

    @around(module, "is_oom_error")
    def is_oom_error(original: Callable[..., bool], error: BaseException) -> bool:
        return isinstance(error, torch.OutOfMemoryError) or original(error)


_TRAINERS = ("lightning.pytorch", "pytorch_lightning")
_FABRICS = ("lightning.fabric", "lightning_fabric")
ADAPTERS = [
    *[
        Adapter("Trainer's device selection", [f"{root}.trainer.connectors.accelerator_connector"], _adapt_connector)
        for root in _TRAINERS
    ],
    *[Adapter("Fabric's device selection", [f"{root}.connector"], _adapt_connector) for root in _FABRICS],
    *[Adapter("DDP", [f"{root}.strategies.ddp"], _adapt_ddp) for root in (*_TRAINERS, *_FABRICS)],
    *[
        Adapter("the batch size finder", [f"{root}.tuner.batch_size_scaling"], _adapt_batch_size_finder)
        for root in _TRAINERS
    ],
]
