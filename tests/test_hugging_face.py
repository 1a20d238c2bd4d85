"""Trainer, accelerate, PEFT, pipeline and generate, on a machine that seems to have mps."""

import shutil

import accelerate
import peft
import pytest
import tokenizers
import torch
import transformers
from torch import nn

from support import DEVICE, assert_close, counting

IDS = torch.randint(40, (32, 12), generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def _a_mac(monkeypatch):
    for module in (transformers.training_args, transformers.pipelines.base):
        monkeypatch.setattr(module, "is_torch_mps_available", lambda *_: True)
    yield
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


def language_model(dropout=0.0):
    torch.manual_seed(0)
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    sizes = {"vocab_size": 40, "n_embd": 16, "n_layer": 2, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **rates))


def train(folder, model, resume=None, **options):
    usual = {"max_steps": 6, "per_device_train_batch_size": 4, "learning_rate": 0.01, "logging_steps": 1}
    arguments = transformers.TrainingArguments(folder, report_to=[], disable_tqdm=True, **usual, **options)
    trainer = transformers.Trainer(model, arguments, train_dataset=[{"input_ids": x, "labels": x} for x in IDS])
    with counting() as moved:
        trainer.train(resume)
    assert (model.device.type, moved["launches"] > 0) == (("cpu", False) if "use_cpu" in options else (DEVICE, True))
    assert not moved["fallbacks"]
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


@pytest.mark.parametrize(
    ("precision", "tolerance"), [({}, 1e-4), ({"bf16": True}, 0.01), ({"fp16": True}, 0.002)], ids=str
)
def test_trainer(tmp_path, precision, tolerance):
    options = {"gradient_accumulation_steps": 2, "gradient_checkpointing": True}
    theirs = train(tmp_path, language_model(), use_cpu=True, **options)
    model, dtypes = language_model(), set()
    model.lm_head.register_forward_hook(lambda _, __, logits: dtypes.add(logits.dtype))
    assert train(tmp_path, model, **options, **precision) == pytest.approx(theirs, rel=tolerance)
    assert dtypes == {torch.bfloat16 if "bf16" in precision else torch.float16 if precision else torch.float32}


def test_trainer_resumes_with_the_same_dropout(tmp_path):
    whole = train(tmp_path, language_model(0.3), save_steps=3)
    shutil.rmtree(tmp_path / "checkpoint-6")
    assert train(tmp_path, language_model(0.3), resume=True, save_steps=3) == pytest.approx(whole, rel=1e-5)


@pytest.mark.parametrize("options", [{}, {"device_map": DEVICE}, {"device_map": "auto"}], ids=str)
def test_a_pretrained_model_trains(tmp_path, options):
    language_model().save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, **options)
    assert train(tmp_path, model) == pytest.approx(train(tmp_path, language_model(), use_cpu=True), rel=1e-4)


@pytest.mark.parametrize("device_map", ["auto", "sequential"])
def test_automatic_device_map_selects_sinter_over_mps(tmp_path, monkeypatch, device_map):
    monkeypatch.setattr(accelerate.utils.modeling, "get_torch_accelerator_backend", lambda **_: ("mps", torch.mps))
    expected = language_model()
    expected.save_pretrained(tmp_path)
    with accelerate.init_empty_weights():
        empty = nn.Sequential(nn.Linear(2, 2))
    accelerate.utils.save(
        nn.Sequential(nn.Linear(2, 2)).state_dict(), tmp_path / "linear.safetensors", safe_serialization=True
    )
    models = [
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path, device_map=device_map),
        accelerate.load_checkpoint_and_dispatch(empty, str(tmp_path / "linear.safetensors"), device_map=device_map),
    ]
    assert {parameter.device.type for model in models for parameter in model.parameters()} == {DEVICE}
    assert_close(models[0].state_dict(), expected.state_dict())


def test_accelerate_loads_a_checkpoint_onto_two_devices(tmp_path):
    expected, actual = (nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)) for _ in range(2))
    accelerate.utils.save(expected.state_dict(), tmp_path / "model.safetensors", safe_serialization=True)
    accelerate.load_checkpoint_in_model(actual, str(tmp_path / "model.safetensors"), {"0": DEVICE, "1": "cpu"})
    assert [layer.weight.device.type for layer in actual] == [DEVICE, "cpu"]
    assert_close(actual.state_dict(), expected.state_dict())


def test_lora(tmp_path):
    def adapted():
        config = peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True, task_type="CAUSAL_LM")
        return peft.get_peft_model(language_model(), config)

    model = adapted()
    assert train(tmp_path, model) == pytest.approx(train(tmp_path, adapted(), use_cpu=True), rel=1e-4)
    model.save_pretrained(tmp_path / "adapter")
    loaded = peft.PeftModel.from_pretrained(language_model().to(DEVICE), tmp_path / "adapter").merge_and_unload()
    assert_close(loaded(IDS.to(DEVICE)).logits, model(IDS.to(DEVICE)).logits, rtol=1e-4, atol=1e-5)


def test_accelerate(tmp_path):
    def losses(**options):
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
        accelerator, model, found = accelerate.Accelerator(**options), language_model(), []
        batches = torch.utils.data.DataLoader(IDS, 8)
        model, optimizer, batches = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), batches)
        for ids in batches:
            found.append(model(ids, labels=ids).loss)
            accelerator.backward(found[-1])
            optimizer.step()
            optimizer.zero_grad()
        accelerator.save_state(tmp_path)
        accelerator.load_state(tmp_path)
        return torch.stack(found)

    ours, theirs = losses(), losses(cpu=True)
    assert (ours.device.type, theirs.device.type) == (DEVICE, "cpu")
    assert_close(ours, theirs)


def test_pipeline_and_generate():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(40)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    ours, theirs = (
        transformers.pipeline("text-generation", language_model().eval(), tokenizer=tokenizer, **device)
        for device in ({}, {"device": "cpu"})
    )
    assert (ours.model.device.type, theirs.model.device.type) == (DEVICE, "cpu")
    with counting() as moved:
        for options in ({"do_sample": False}, {"do_sample": False, "num_beams": 3}, {"top_k": 1, "top_p": 0.9}):
            assert ours("w1 w2", max_new_tokens=5, **options) == theirs("w1 w2", max_new_tokens=5, **options)
    assert not moved["fallbacks"]
