"""The examples, on tiny models that are made here."""

import json
import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
import transformers

import torch_sinter
from stand_ins import run
from support import run_python

EXAMPLES = Path(__file__).parents[1] / "examples"
finetune = runpy.run_path(str(EXAMPLES / "finetune.py"))
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "tape", "runs", "when", "read"]
SIZES = {"vocab_size": len(WORDS), "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def make_model(folder, causal):
    if causal:
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**SIZES, bos_token_id=2, eos_token_id=3))
    else:
        model = transformers.BertForMaskedLM(transformers.BertConfig(**SIZES, intermediate_size=32))
    model.save_pretrained(folder)
    transformers.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)}).save_pretrained(folder)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text").write_text("the tape runs when read\n" * 20)
    return tmp_path


@pytest.mark.parametrize("causal", [False, True], ids=["masked", "causal"])
def test_finetune_follows_the_cpu_and_saves(workspace, capsys, causal):
    make_model("model", causal)
    before = torch.sinter.stats()["fallbacks"]
    command = "model text --steps 10 --length 16 --lr 0.01 --no-dropout --compare --save tuned"
    finetune["main"](command.split())
    printed = capsys.readouterr().out
    first, last = re.search(r"sinter: mean loss (\S+) .* and (\S+) in", printed).groups()
    assert float(last) < float(first)
    assert float(re.search(r"at most (\S+)%", printed)[1]) < 0.1
    assert torch.sinter.stats()["fallbacks"] == before
    assert (workspace / "tuned/model.safetensors").read_bytes() != (workspace / "model/model.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("model missing", "cannot read missing: No such file"),
        ("model model", "cannot read model: Is a directory"),
        ("model text --length 200", "too short: it has 100 tokens"),
        ("model text --length 600", "at most 512 tokens"),
        ("model text --length 16 --save model", "not empty.*--overwrite"),
        ("model text --length 16 --save text", "cannot save in text"),
        ("model text --device abacus", "cannot use --device abacus"),
        ("model text --encoding runes", "--encoding runes"),
        (". text", "cannot load"),
    ],
)
def test_finetune_names_the_cause_of_bad_input(workspace, command, message):
    make_model("model", causal=False)
    with pytest.raises(SystemExit, match=message):
        finetune["main"](command.split())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_finetune_reads_byte_order_marks_and_any_line_ending(tmp_path, encoding):
    (tmp_path / "text").write_bytes("\ufeffcafé\r\nthé\rend\n".encode(encoding))
    assert finetune["read_text"](tmp_path / "text", None) == "café\nthé\nend\n"


@pytest.mark.parametrize(("text", "encoding"), [("café", "cp1252"), ("tea", "utf-16-le")])
def test_finetune_asks_for_an_encoding_that_it_cannot_know(tmp_path, text, encoding):
    (tmp_path / "text").write_bytes(text.encode(encoding))
    with pytest.raises(finetune["InputError"], match=f"--encoding {encoding}"):
        finetune["read_text"](tmp_path / "text", None)
    assert finetune["read_text"](tmp_path / "text", encoding) == text


def test_the_demo_learns(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["demo.py", "--steps", "12"])
    runpy.run_path(str(EXAMPLES / "demo.py"), run_name="__main__")
    first, last = re.search(
        r"Loss: +(\S+) at first, (\S+) at last\nSample: .*\nSpeed: ", capsys.readouterr().out
    ).groups()
    assert float(last) < float(first)


def test_the_cpp_example_builds_against_the_package_and_trains(tmp_path):
    cmake = Path(sys.executable).with_name("cmake")
    run([cmake, "-S", EXAMPLES / "cpp", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={torch_sinter.cmake_prefix_path}"], {})
    run([cmake, "--build", tmp_path], {})
    ours, theirs = run([tmp_path / "spirals"], {}), run([sys.executable, EXAMPLES / "cpp/spirals.py", "cpu"], {})
    losses = [[float(loss) for loss in re.findall(r"loss (\S+)", printed)] for printed in (ours, theirs)]
    assert losses[0] == pytest.approx(losses[1], rel=0.1, abs=0.01)
    stats = json.loads(ours.splitlines()[-1])
    assert (stats["launches"] > 2000, stats["fallbacks"]) == (True, {})


def test_the_readme_s_code_runs():
    blocks = re.findall(r"```python\n(.*?)```", (EXAMPLES.parent / "README.md").read_text(), re.DOTALL)
    losses = [float(line) for line in run_python("\n".join(blocks)).split()]
    assert len(losses) == 100
    assert sum(losses[-10:]) < sum(losses[:10])
