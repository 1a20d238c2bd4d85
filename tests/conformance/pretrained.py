"""Compares pretrained models with the CPU: outputs, gradients and greedy generation, with no fallback.

python -m conformance.pretrained [names...]
"""

import copy
import statistics
import sys
from typing import Any

import torch
import transformers

import torch_sinter  # noqa: F401
from conformance.accuracy import CPU_ERROR_FACTOR, MAX_ROUNDING_ERROR
from conformance.comparison import Tensors, copy_arguments
from support import DEVICE, no_fallback

OUTPUT_TOLERANCE = 1e-4
# A ReLU whose input rounds to the other side of zero changes a gradient by much more than rounding does.
GRADIENT_TOLERANCE = 1e-2


def text():
    ids = torch.randint(1000, 5000, (2, 24))
    return {"input_ids": ids, "attention_mask": (torch.arange(24) < torch.tensor([[24], [17]])).long(), "labels": ids}


def pictures():
    return {"pixel_values": torch.randn(2, 3, 224, 224), "labels": torch.tensor([3, 900])}


def scenes():
    boxes = [{"class_labels": torch.randint(90, (3,)), "boxes": torch.rand(3, 4) * 0.3 + 0.3} for _ in range(2)]
    mask = (torch.arange(200) < torch.tensor([200, 150]).view(2, 1, 1)).expand(2, 160, 200).long()
    return {"pixel_values": torch.randn(2, 3, 160, 200), "pixel_mask": mask, "labels": boxes}


def spectrograms():
    return {"input_features": torch.randn(1, 80, 3000) / 2, "labels": torch.randint(5000, (1, 9))}


def recordings():
    labels = torch.randint(4, 30, (2, 7))
    labels[1, 5:] = -100
    return {"input_values": torch.randn(2, 16000), "labels": labels}


# Each model's class, and what makes its inputs.
MODELS = {
    "google-bert/bert-base-uncased": ("AutoModelForMaskedLM", text),
    "openai-community/gpt2": ("AutoModelForCausalLM", text),
    "google-t5/t5-small": ("AutoModelForSeq2SeqLM", text),
    "google/vit-base-patch16-224": ("AutoModelForImageClassification", pictures),
    "microsoft/resnet-50": ("AutoModelForImageClassification", pictures),
    "facebook/detr-resnet-50": ("AutoModelForObjectDetection", scenes),
    "openai/whisper-tiny": ("AutoModelForSpeechSeq2Seq", spectrograms),
    "facebook/wav2vec2-base-960h": ("AutoModelForCTC", recordings),
}


def run_model(
    model: torch.nn.Module, inputs: dict[str, Any], device: str, float_dtype: torch.dtype | None = None
) -> Tensors:
    """Returns the logits, the loss and each parameter's gradient, and the generated tokens without `float_dtype`."""
    model, inputs = copy.deepcopy(model).to(device, float_dtype), copy_arguments(inputs, device, float_dtype)
    output = model(**inputs)
    output.loss.backward()
    tensors = {"logits": output.logits, "loss": output.loss}
    tensors |= {f"gradient of {name}": x.grad for name, x in model.named_parameters() if x.grad is not None}
    if model.can_generate() and float_dtype is None:
        prompt = {name: x[:1] for name, x in inputs.items() if name != "labels"}
        tensors["tokens"] = model.generate(**prompt, max_new_tokens=20, min_new_tokens=20, do_sample=False)
    return {name: x.detach().cpu() for name, x in tensors.items()}


def compute_rms(tensor: torch.Tensor) -> float:
    return tensor.double().square().mean().sqrt().item()


def list_failures(actual: Tensors, baseline: Tensors, reference: Tensors) -> list[str]:
    """Compares each tensor's RMS error with its own RMS. `baseline` and `reference` are in float32 and float64."""
    median_rms = statistics.median(compute_rms(x) for name, x in reference.items() if name.startswith("gradient"))
    failures = []
    for name, expected in reference.items():
        error, cpu_error = (compute_rms(tensors[name] - expected) for tensors in (actual, baseline))
        rms = compute_rms(expected)
        if not name.startswith("gradient"):
            bound = OUTPUT_TOLERANCE * rms
        elif cpu_error < MAX_ROUNDING_ERROR * rms:
            bound = GRADIENT_TOLERANCE * rms
        else:  # it cancels to zero, as the gradient of attention's key bias does
            bound = OUTPUT_TOLERANCE * median_rms
        if not error <= max(bound, CPU_ERROR_FACTOR * cpu_error):
            failures.append(f"{name}: RMS error {error:.1e} (CPU {cpu_error:.1e}) in a tensor of RMS {rms:.1e}")
    if "tokens" in baseline and not actual["tokens"].equal(baseline["tokens"]):
        failures.append(f"tokens: actual {actual['tokens'].tolist()}, expected {baseline['tokens'].tolist()}")
    return failures


def check_model(model: torch.nn.Module, inputs: dict[str, Any]) -> list[str]:
    with no_fallback():
        actual = run_model(model, inputs, DEVICE)
    return list_failures(actual, run_model(model, inputs, "cpu"), run_model(model, inputs, "cpu", torch.float64))


def main() -> int:
    torch.backends.cudnn.allow_tf32 = False
    has_failed = False
    for name in sys.argv[1:] or MODELS:
        class_name, make_inputs = MODELS[name]
        torch.manual_seed(0)
        failures = check_model(getattr(transformers, class_name).from_pretrained(name), make_inputs())
        print(name, *failures or ["passes"], sep="\n  ", flush=True)
        has_failed |= bool(failures)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
