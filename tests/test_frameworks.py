"""Lightning and Keras choose the device by themselves, and train as on the CPU."""

import lightning
import pytest
import torch
from lightning.pytorch.tuner import Tuner
from torch import nn

from support import DEVICE, budget, counting, run_python

DATA = torch.randn(32, 5, generator=torch.Generator().manual_seed(0))


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
        self.losses, self.seen = [], set()

    def training_step(self, batch):
        y = self.layers(batch[:, :4].to(self.dtype))
        loss = (y - batch[:, :1]).float().square().mean()
        self.log("loss", loss)
        self.losses.append(loss.item())
        self.seen.add((y.device.type, y.dtype))
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)


def fit(folder, resume=None, **options):
    model = Regression()
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "max_epochs": 2}
    trainer = lightning.Trainer(default_root_dir=folder, **quiet | options)
    trainer.fit(model, torch.utils.data.DataLoader(DATA, 8), ckpt_path=resume)
    return model


@pytest.fixture(autouse=True)
def _a_mac(monkeypatch):
    for accelerators in (lightning.pytorch.accelerators, lightning.fabric.accelerators):
        monkeypatch.setattr(accelerators.MPSAccelerator, "is_available", staticmethod(lambda: True))


@pytest.mark.parametrize(
    ("precision", "dtype", "tolerance"),
    [
        ("32-true", torch.float32, 1e-5),
        ("64-true", torch.float64, 1e-5),
        ("bf16-mixed", torch.bfloat16, 0.03),
        ("bf16-true", torch.bfloat16, 0.1),
        ("16-true", torch.float16, 0.02),
    ],
)
def test_lightning(tmp_path, precision, dtype, tolerance):
    with counting() as moved:
        ours = fit(tmp_path, precision=precision)
    assert (ours.seen, moved["fallbacks"]) == ({(DEVICE, dtype)}, {})
    assert ours.losses == pytest.approx(fit(tmp_path, accelerator="cpu").losses, rel=tolerance)


def test_lightning_scales_float16_gradients(tmp_path):
    scaler = torch.amp.GradScaler("cpu")
    plugin = lightning.pytorch.plugins.MixedPrecision("16-mixed", "cpu", scaler)
    ours, theirs = (
        fit(tmp_path, accelerator="gpu", precision="16-mixed"),
        fit(tmp_path, accelerator="cpu", plugins=plugin),
    )
    assert (ours.seen, ours.trainer.scaler.get_scale()) == ({(DEVICE, torch.float16)}, scaler.get_scale())
    assert ours.losses == pytest.approx(theirs.losses, rel=0.005)


def test_lightning_resumes(tmp_path):
    first = fit(tmp_path, accelerator="sinter", max_epochs=1)
    second = fit(tmp_path, first.trainer.checkpoint_callback.best_model_path)
    assert first.losses + second.losses == pytest.approx(fit(tmp_path).losses)


def test_lightning_refuses_several_devices(tmp_path):
    with pytest.raises(ValueError, match="one device"):
        fit(tmp_path, devices=2)


def test_lightning_runs_ddp_where_mps_is_available(tmp_path):
    source = f"""
        import lightning, pytest, torch, torch_sinter
        from test_frameworks import fit

        for accelerators in (lightning.pytorch.accelerators, lightning.fabric.accelerators):
            accelerators.MPSAccelerator.is_available = staticmethod(lambda: True)
        expected = fit({str(tmp_path)!r}, accelerator="cpu")
        actual = fit({str(tmp_path)!r}, strategy="ddp", use_distributed_sampler=False)
        assert actual.losses == pytest.approx(expected.losses, rel=1e-5)
        fabric = lightning.Fabric(accelerator="gpu", strategy="ddp")
        fabric.launch()
        layer = fabric.setup(torch.nn.Linear(2, 1))
        fabric.backward(layer(torch.ones(2, device="sinter")).sum())
        print(actual.seen, type(actual.trainer.strategy).__name__, layer.weight.grad.device, layer.weight.grad.tolist())
    """
    assert run_python(source) == "{('sinter', torch.float32)} DDPStrategy sinter:0 [[1.0, 1.0]]\n"


def test_lightning_finds_a_batch_size(tmp_path):
    class Wide(Regression):
        batch_size = 1

        def training_step(self, batch):
            return self.layers(batch[:, None, :4] + torch.arange(4096.0, device=DEVICE)[:, None]).square().mean()

        def train_dataloader(self):
            return torch.utils.data.DataLoader(DATA.repeat(32, 1), self.batch_size)

    trainer = lightning.Trainer(default_root_dir=tmp_path, logger=False, enable_progress_bar=False, max_steps=3)
    model = Wide()
    with budget(torch.sinter.memory_allocated() + 16 * 2**20):
        assert 8 <= Tuner(trainer).scale_batch_size(model) < 128
        trainer.fit(model)
    assert trainer.global_step == 3


def test_fabric():
    layer = lightning.Fabric(precision="bf16-mixed").setup(nn.Linear(2, 2))
    seen = []
    layer.module.register_forward_hook(lambda _, __, y: seen.append((y.device.type, y.dtype)))
    layer(torch.ones(2, device=DEVICE))
    assert seen == [(DEVICE, torch.bfloat16)]


def test_keras():
    source = """
        import keras, numpy, pytest, torch
        import torch_sinter

        def fit():
            keras.utils.set_random_seed(0)
            layers = keras.layers
            model = keras.Sequential([
                keras.Input((6, 6, 1)), layers.Conv2D(4, 3), layers.BatchNormalization(), layers.ReLU(),
                layers.MaxPool2D(), layers.Reshape((4, 4)), layers.LSTM(5), layers.Dense(3, activation="softmax"),
            ])
            random = numpy.random.default_rng(0)
            model.set_weights([x if x.ndim == 1 else random.normal(size=x.shape) / 2 for x in model.get_weights()])
            model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
            x, y = random.normal(size=(32, 6, 6, 1)), random.integers(3, size=32)
            losses = model.fit(x, y, batch_size=8, epochs=3, shuffle=False, verbose=0).history["loss"]
            return model.weights[0].value.device.type, losses + model.predict(x[:1], verbose=0)[0].tolist()

        device, ours = fit()
        with keras.device("cpu"):
            other, theirs = fit()
        assert ours == pytest.approx(theirs, rel=1e-3)
        print(device, other, torch.sinter.stats()["launches"] > 0)
    """
    assert run_python(source, KERAS_BACKEND="torch") == "sinter cpu True\n"
