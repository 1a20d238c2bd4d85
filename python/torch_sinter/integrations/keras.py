"""Keras 3 on its torch backend, unless KERAS_TORCH_DEVICE names a device."""

import os
from typing import Any

from sinter_run.wrapping import replace_attribute, require_names
from torch_sinter.integrations.adapter import Adapter


def _adapt_backend(module: Any) -> None:
    if "KERAS_TORCH_DEVICE" not in os.environ:
        require_names(module, "DEFAULT_DEVICE")
        replace_attribute(module, "DEFAULT_DEVICE", "sinter")


ADAPTERS = [
    Adapter("device selection", ["keras.src.backend.torch.ops.core", "keras.src.backend.torch.core"], _adapt_backend)
]
