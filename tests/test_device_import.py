"""Importing the package, and the ways in which that fails."""

import pytest

from support import run_python


def import_error(setup="", **environment):
    source = f"""
        import torch
        {setup}
        try:
            import torch_sinter
        except Exception as error:
            print(type(error).__name__, error)
        """
    return run_python(source, **environment)


def test_another_pytorch_is_refused_with_the_remedy():
    message = import_error("torch.__version__ = '2.1.0'")
    assert message.startswith("ImportError")
    assert "PyTorch 2.1.0 is installed" in message and "pip install" in message


def test_another_add_on_device_is_named():
    message = import_error("torch.utils.rename_privateuse1_backend('other')")
    assert message.startswith("ImportError") and "'other'" in message


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("SINTER_FALLBACK", "nonsense"),
        ("SINTER_DEBUG", "nonsense"),
        ("SINTER_MEMORY", "6 gigs"),
        ("SINTER_SPILL", __file__),
    ],
)
def test_a_bad_setting_is_named(variable, value):
    message = import_error(**{variable: value})
    assert variable in message and value in message


def test_a_misspelt_setting_is_named():
    assert "no setting SINTER_MEMROY. Did you mean SINTER_MEMORY?" in import_error(SINTER_MEMROY="6G")


def test_a_target_that_cannot_start_raises_at_first_use():
    run_python(
        """
        import pytest, torch, torch_sinter
        for use in (torch.sinter.target, lambda: torch.ones(2).to("sinter").cpu()):
            with pytest.raises(RuntimeError, match="SINTER_TARGET"):
                use()
        """,
        SINTER_TARGET="nonsense",
    )


def test_the_process_exits_cleanly_with_work_pending():
    source = "import torch, torch_sinter; x = torch.ones(2).to('sinter').double(); print(x.device)"
    assert run_python(source).strip() == "sinter:0"
