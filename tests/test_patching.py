"""A patch or an adapter that does not fit the installed version is skipped with one warning."""

import importlib
import sys
import types
import warnings
import zipfile

import pytest

from sinter_run import wrapping
from sinter_run.wrapping import around, optional_patch, replace_attribute, require_names
from support import outputs_of, start_python
from torch_sinter.integrations import hugging_face, install_adapters, keras, lightning
from torch_sinter.integrations.adapter import Adapter


@pytest.fixture
def messages(monkeypatch):
    """Returns a function that lists the warnings so far."""
    monkeypatch.setattr(wrapping, "_reported_patches", set())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield lambda: [str(x.message) for x in caught if str(x.message).startswith("sinter: skipped")]


def negate_scale(original, x, scale=1):
    return original(x, -scale)


def test_missing_function_warns_once(messages):
    owner = types.ModuleType("library")
    for _ in range(2):
        around(owner, "multiply")(negate_scale)
    (message,) = messages()
    assert "library.multiply" in message and not hasattr(owner, "multiply")


@pytest.mark.parametrize(
    "original",
    [lambda x: x, lambda x, factor=1: x, lambda scale, x: x, lambda x, scale, offset: x, lambda x, scale, *, mode: x],
    ids=["removed", "renamed", "reordered", "added", "added keyword"],
)
def test_changed_signature_keeps_original(original, messages):
    owner = types.SimpleNamespace(multiply=original)
    around(owner, "multiply")(negate_scale)
    (message,) = messages()
    assert "the parameters of" in message and owner.multiply is original


def test_call_with_new_option_goes_to_original(messages):
    owner = types.SimpleNamespace(multiply=lambda value, scale=1, offset=0: value * scale + offset)
    around(owner, "multiply")(negate_scale)
    assert owner.multiply(2, 3) == -6
    with pytest.raises(TypeError, match="misspelled"):
        owner.multiply(2, misspelled=1)
    with pytest.raises(TypeError, match="unsupported operand"):
        owner.multiply(None)
    assert messages() == []
    assert [owner.multiply(2, 3, offset=1) for _ in range(2)] == [7, 7]
    assert len(messages()) == 1


@pytest.mark.parametrize("is_atomic", [True, False])
def test_atomic_patch_is_rolled_back(is_atomic, messages):
    class Base:
        def multiply(self, scale=1):
            return 2 * scale

    class Derived(Base):
        device = "mps"

    with optional_patch("the test patch", is_atomic=is_atomic):
        replace_attribute(Derived, "device", "sinter")
        around(Derived, "multiply")(negate_scale)
        around(Derived, "divide")(negate_scale)
    assert (Derived.device, Derived().multiply()) == (("mps", 2) if is_atomic else ("sinter", -2))
    assert ("multiply" in vars(Derived)) != is_atomic
    assert len(messages()) == 1


def test_name_that_is_defined_but_unused_is_reported(messages):
    class Trainer:
        def choose_device(self):
            return "mps"

        @property
        def device(self):
            return self._device

    with optional_patch("the test patch"):
        require_names(Trainer, "_device", "choose_device")
    (message,) = messages()
    assert message.endswith("Trainer does not use choose_device")


@pytest.fixture
def install_library(tmp_path, monkeypatch):
    """Returns a function that puts a zipped package, with the given source as its module `backend`, on sys.path."""
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))

    def install(source):
        with zipfile.ZipFile(tmp_path / "library.zip", "w") as archive:
            archive.writestr("mock_library/__init__.py", "from . import backend")
            archive.writestr("mock_library/backend.py", source)
        monkeypatch.syspath_prepend(tmp_path / "library.zip")

    yield install
    for name in ("mock_library", "mock_library.backend"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("is_imported_first", [True, False])
@pytest.mark.parametrize(
    ("variable", "module_name", "expected", "reason"),
    [
        ("DEFAULT_DEVICE", "backend", "sinter", None),
        ("RENAMED_DEVICE", "backend", "mps", "does not use DEFAULT_DEVICE"),
        ("DEFAULT_DEVICE", "moved", "mps", "there is no module mock_library.moved"),
    ],
)
def test_adapter_warns_instead_of_doing_nothing(
    install_library, messages, is_imported_first, variable, module_name, expected, reason
):
    install_library(f"{variable} = 'mps'\ndef get_device(): return {variable}")
    if is_imported_first:
        importlib.import_module("mock_library")
    install_adapters([Adapter("device selection", [f"mock_library.{module_name}"], keras.ADAPTERS[0].apply)])
    assert importlib.import_module("mock_library").backend.get_device() == expected
    assert [message.endswith(reason) for message in messages()] == ([True] if reason else [])


@pytest.mark.parametrize(
    "adapter",
    [x for x in hugging_face.ADAPTERS + keras.ADAPTERS + lightning.ADAPTERS if x.is_required],
    ids=lambda adapter: adapter.module_names[0],
)
def test_library_without_any_expected_name_is_imported(adapter, install_library, messages):
    install_library("VERSION = 99")
    install_adapters([adapter._replace(module_names=["mock_library.backend"])])
    assert importlib.import_module("mock_library").backend.VERSION == 99
    (message,) = messages()
    assert adapter.purpose in message


def test_import_survives_renamed_pytorch_names():
    source = """
        import importlib, warnings, torch

        def rename(owner, name):
            value = getattr(owner, name)
            delattr(owner, name)
            return lambda: setattr(owner, name, value)

        restorers = [
            rename(torch._tensor_str, "_tensor_str"),
            rename(torch.autograd, "_engine_run_backward"),
            rename(torch, "_TorchCompileInductorWrapper"),
            rename(importlib.import_module("torch.optim.adam"), "adam"),
        ]
        warnings.simplefilter("error", RuntimeWarning)
        import torch_sinter
        for restore in restorers:
            restore()
        print(torch.ones(2).to("sinter").tolist(), hasattr(torch.to_dlpack, "__wrapped__"))
    """
    printed, errors = outputs_of(start_python(source))
    assert printed == "[1.0, 1.0] True\n"
    assert errors.count("sinter: skipped") == 4


def test_every_patch_fits_the_installed_versions():
    source = """
        import importlib, importlib.util, torch_sinter
        from torch_sinter.integrations import hugging_face, keras, lightning

        for adapter in hugging_face.ADAPTERS + keras.ADAPTERS + lightning.ADAPTERS:
            if importlib.util.find_spec(adapter.module_names[0].partition(".")[0]):
                importlib.import_module(adapter.module_names[0])
        torch_sinter.redirect()
    """
    _, errors = outputs_of(start_python(source, KERAS_BACKEND="torch"))
    assert "sinter: skipped" not in errors
