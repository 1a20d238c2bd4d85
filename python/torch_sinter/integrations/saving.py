"""Makes `save_pretrained` raise a deferred error before it rewrites the configuration or deletes old shards."""

import functools
from collections.abc import Callable
from typing import Any

from sinter_run.wrapping import around
from torch_sinter._pending_errors import raise_pending_error
from torch_sinter.integrations.adapter import Adapter


def _save_after_errors(original: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    if raise_pending_error():
        for tensor in (kwargs.get("state_dict") or model.state_dict()).values():
            if getattr(tensor, "is_sinter", False):
                tensor.cpu()  # raises if the tensor is poisoned
    return original(model, *args, **kwargs)


def _adapt_class(class_name: str, module: Any) -> None:
    around(getattr(module, class_name), "save_pretrained")(_save_after_errors)


ADAPTERS = [
    Adapter("safe saving", [module_name], functools.partial(_adapt_class, class_name))
    for module_name, class_name in [
        ("transformers.modeling_utils", "PreTrainedModel"),
        ("peft.peft_model", "PeftModel"),
        ("diffusers.models.modeling_utils", "ModelMixin"),
    ]
]
