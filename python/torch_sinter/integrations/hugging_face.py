"""accelerate, Trainer, pipeline and safetensors. None has an extension point for a device, so they are wrapped."""

import functools
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from sinter_run.wrapping import around, optional_patch, replace_attribute, require_names
from torch_sinter.integrations.adapter import Adapter

DEVICE = torch.device("sinter", 0)


def _adapt_state(module: Any) -> None:
    require_names(module.PartialState, "set_device", "_prepare_backend", "_cpu", "device")

    @around(module.PartialState, "set_device")
    def set_device(original: Callable[..., None], state: Any) -> None:
        if state.device is None and not state._cpu:
            state.device = DEVICE
        original(state)

    # Several processes work together as they do on the CPU, through Gloo.
    @around(module.PartialState, "_prepare_backend")
    def prepare_backend(original: Callable[..., Any], state: Any, cpu: bool = False, *rest: Any, **options: Any) -> Any:
        return original(state, cpu or "LOCAL_RANK" in os.environ, *rest, **options)


def _adapt_inferred_device_map(package: Any) -> None:
    """Depending on its release, accelerate assigns layers to mps, or to indices that it takes for CUDA's."""
    require_names(package.big_modeling, "infer_auto_device_map")

    def infer_device_map(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        device_map = original(*args, **kwargs)
        device_map.update({name: str(DEVICE) for name, device in device_map.items() if device not in ("cpu", "disk")})
        return device_map

    for module in (package, package.utils, package.big_modeling):
        around(module, "infer_auto_device_map")(infer_device_map)


def _adapt_device_map(module: Any) -> None:
    require_names(module, "_get_device_map")

    # The device spills what exceeds its budget, and unlike offloaded layers those can be trained.
    @around(module, "_get_device_map")
    def get_device_map(
        original: Callable[..., Any], model: Any, device_map: Any, max_memory: Any, *args: Any, **kwargs: Any
    ) -> Any:
        is_automatic = isinstance(device_map, str) and max_memory is None
        return original(model, {"": DEVICE} if is_automatic else device_map, max_memory, *args, **kwargs)


def _adapt_arguments(module: Any) -> None:
    require_names(module.TrainingArguments, "_setup_devices", "_n_gpu", "distributed_state")
    cached = vars(module.TrainingArguments)["_setup_devices"]
    choose: Any = cached.fget if isinstance(cached, property) else cached.func

    def setup_devices(arguments: Any) -> torch.device:
        choose(arguments)
        arguments._n_gpu = min(arguments._n_gpu, 1)
        return arguments.distributed_state.device

    replacement = functools.cached_property(setup_devices)
    replacement.__set_name__(module.TrainingArguments, "_setup_devices")
    replace_attribute(module.TrainingArguments, "_setup_devices", replacement)
    with optional_patch("the adapter of transformers for bf16=True"):
        require_names(module.TrainingArguments, "is_torch_bf16_gpu_available")
        replace_attribute(module, "is_torch_bf16_gpu_available", lambda: True)


def _adapt_trainer(module: Any) -> None:
    require_names(module.Trainer, "_save_rng_state", "_load_rng_state", "process_index")

    def get_state_path(trainer: Any, directory: str) -> Path:
        return Path(directory, f"rng_state_sinter_{trainer.args.process_index}.pth")

    @around(module.Trainer, "_save_rng_state")
    def save(original: Callable[..., None], trainer: Any, output_dir: str) -> None:
        original(trainer, output_dir)
        if trainer.args.device.type == DEVICE.type:
            torch.save(torch.get_device_module(DEVICE).get_rng_state(), get_state_path(trainer, output_dir))

    @around(module.Trainer, "_load_rng_state")
    def load(original: Callable[..., None], trainer: Any, checkpoint: str | None) -> None:
        original(trainer, checkpoint)
        if checkpoint is not None and get_state_path(trainer, checkpoint).exists():
            torch.get_device_module(DEVICE).set_rng_state(torch.load(get_state_path(trainer, checkpoint)))


def _adapt_hub_kernels(module: Any) -> None:
    if importlib.util.find_spec("kernels") is None:
        return
    require_names(module, "_kernels_kernelize", "use_kernel_mapping")
    if not hasattr(module, "_kernels_kernelize"):  # transformers does not accept this release of kernels
        return

    # Asking the Hub for this device's kernels is an error. An empty mapping gives each layer its plain forward pass.
    @around(module, "_kernels_kernelize")
    def kernelize(original: Callable[..., Any], model: Any, device: Any = None, **options: Any) -> Any:
        if device != DEVICE.type:
            return original(model, device=device, **options)
        with module.use_kernel_mapping({}, inherit_mapping=False):
            return original(model, device="cpu", **options)


def _adapt_pipeline(module: Any) -> None:
    require_names(module.Pipeline.__init__, "device")

    @around(module.Pipeline, "__init__")
    def start(original: Callable[..., None], pipeline: Any, model: Any, *rest: Any, **options: Any) -> None:
        # No device, like the number 0, means the first GPU.
        if options.get("device") in (None, 0) and getattr(model, "hf_device_map", None) is None:
            options["device"] = DEVICE
        original(pipeline, model, *rest, **options)


def _adapt_safetensors(module: Any) -> None:
    require_names(module, "safe_open")

    class Moving:
        """An open file whose tensors arrive on the device."""

        def __init__(self, file: Any) -> None:
            self.file = file

        def __getattr__(self, name: str) -> Any:
            return getattr(self.file, name)

        def __enter__(self) -> "Moving":
            return Moving(self.file.__enter__())

        def __exit__(self, *error: Any) -> None:
            self.file.__exit__(*error)

        def get_tensor(self, name: str) -> torch.Tensor:
            return self.file.get_tensor(name).to(DEVICE)

        def get_tensors(self) -> dict[str, torch.Tensor]:
            return {name: self.get_tensor(name) for name in self.file.keys()}  # noqa: SIM118

    @around(module, "safe_open")
    def safe_open(original: Callable[..., Any], *arguments: Any, device: Any = "cpu", **options: Any) -> Any:
        if isinstance(device, int) or torch.device(device).type != DEVICE.type:
            return original(*arguments, device=device, **options)
        return Moving(original(*arguments, **options))


ADAPTERS = [
    Adapter("device selection", ["accelerate.state"], _adapt_state),
    Adapter("automatic device maps", ["accelerate"], _adapt_inferred_device_map),
    Adapter("loading onto the device", ["accelerate.utils.modeling"], _adapt_safetensors),
    Adapter("automatic device maps", ["transformers.modeling_utils"], _adapt_device_map),
    Adapter("Trainer's device selection", ["transformers.training_args"], _adapt_arguments),
    Adapter("the generator state in Trainer's checkpoints", ["transformers.trainer"], _adapt_trainer),
    Adapter("Hub kernels", ["transformers.integrations.hub_kernels"], _adapt_hub_kernels, is_required=False),
    Adapter("pipeline's device selection", ["transformers.pipelines.base"], _adapt_pipeline),
    Adapter("loading onto the device", ["safetensors.torch"], _adapt_safetensors),
]
