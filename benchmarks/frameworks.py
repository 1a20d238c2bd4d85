#!/usr/bin/env python3
"""Time fine-tuning through Trainer or Lightning, or a step of DDP, on one device. Run it once for each device.

benchmarks/frameworks.py trainer sinter
torchrun --standalone --nproc-per-node=2 benchmarks/frameworks.py ddp cpu
"""

import argparse
import importlib
import itertools
import statistics
import tempfile
import time
from typing import Any

import torch
import transformers

MODEL = "distilbert/distilbert-base-uncased"
STEPS, WARM_STEPS = 12, 3

Rows = list[dict[str, torch.Tensor]]


def with_trainer(model: Any, rows: Rows, batch: int, device: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        options = {
            "max_steps": STEPS,
            "per_device_train_batch_size": batch,
            "save_strategy": "no",
            "disable_tqdm": True,
        }
        arguments = transformers.TrainingArguments(folder, use_cpu=device == "cpu", report_to=[], **options)
        transformers.Trainer(model, arguments, train_dataset=rows).train()


def with_lightning(model: Any, rows: Rows, batch: int, device: str) -> None:
    import lightning

    class Tuning(lightning.LightningModule):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model.train()

        def training_step(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
            loss = self.model(**inputs).loss
            self.log("loss", loss, prog_bar=True)
            return loss

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.AdamW(self.parameters(), 5e-5)

    trainer = lightning.Trainer(accelerator=device, max_steps=STEPS, logger=False, enable_checkpointing=False)
    trainer.fit(Tuning(), torch.utils.data.DataLoader(rows, batch))  # type: ignore[arg-type]


def with_ddp(model: Any, rows: Rows, batch: int, device: str) -> None:
    torch.distributed.init_process_group("gloo")
    replica = torch.nn.parallel.DistributedDataParallel(model.train().to(device))
    optimizer = torch.optim.AdamW(replica.parameters(), 5e-5)
    for inputs in torch.utils.data.DataLoader(rows, batch):  # type: ignore[arg-type, var-annotated]
        optimizer.zero_grad()
        loss = replica(**{name: x.to(device) for name, x in inputs.items()}).loss
        loss.backward()
        optimizer.step()
        loss.item()
    torch.distributed.destroy_process_group()


def main() -> None:
    ways = {"trainer": with_trainer, "lightning": with_lightning, "ddp": with_ddp}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("way", choices=ways)
    parser.add_argument("device", choices=["cpu", "sinter"])
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=64)
    options = parser.parse_args()
    if options.device == "sinter":
        importlib.import_module("torch_sinter")

    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL)
    texts = torch.randint(1000, 20000, (STEPS * options.batch, options.length))
    rows = [{"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids[0] % 2} for ids in texts]
    starts: list[float] = []
    model.register_forward_pre_hook(lambda *_: starts.append(time.perf_counter()))
    ways[options.way](model, rows, options.batch, options.device)
    seconds = statistics.median(b - a for a, b in itertools.pairwise(starts[WARM_STEPS:]))
    print(f"\n{options.way} on {options.device}: {1e3 * seconds:.0f} ms a step")


if __name__ == "__main__":
    main()
