"""`examples/finetune.py`, on a tiny random model with a tokenizer of single characters."""

import signal

import pytest

from examples import finetune
from tests.convert.architectures import tiny_config, torch, transformers

TEXT = "a naïve café\nsells bad tea\n" * 3


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    from tokenizers import Tokenizer, models

    folder = tmp_path_factory.mktemp("base")
    letters = {letter: i for i, letter in enumerate(["<", ">", "$", *sorted(set(TEXT))])}
    tokenizer = Tokenizer(models.BPE(letters, []))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    torch.manual_seed(0)
    config = tiny_config("llama", num_hidden_layers=1, tie_word_embeddings=True)
    config.attention_dropout = 0.1
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


@pytest.fixture
def run(base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.txt").write_text(TEXT, "utf-8")
    options = [base, "text.txt", "--length", 16, "--rate", 0.03, "--steps", 20]
    return lambda *more: finetune.main([*map(str, [*options, *more])])


def loss_of(folder, base):
    ids = transformers.AutoTokenizer.from_pretrained(base)(TEXT[:16], return_tensors="pt").input_ids
    module = transformers.AutoModelForCausalLM.from_pretrained(folder)
    assert module.generate(ids[:, :4], max_new_tokens=2).shape == (1, 6)
    return module(ids, labels=ids).loss.item()


def test_transformers_loads_a_lora_that_has_learned_the_text(run, base):
    run("--lora", 4, "--accumulate", 2, "--bfloat16")
    assert loss_of("finetuned", base) < loss_of(base, base) - 0.1


def test_an_interrupted_run_resumes_to_the_same_weights(run, base, tmp_path, monkeypatch, capsys):
    run("--out", "whole")
    batch_at = finetune.batch_at

    def interrupting(step, *args):
        if step == 6:
            signal.raise_signal(signal.SIGINT)
        return batch_at(step, *args)

    monkeypatch.setattr(finetune, "batch_at", interrupting)
    with pytest.raises(SystemExit, match="130"):
        run("--out", "parts")
    with pytest.raises(SystemExit, match="differs in batch_size"):
        run("--out", "parts", "--batch-size", 2)
    run("--out", "parts")
    assert "Resuming after step 7" in capsys.readouterr().out
    whole, parts = (tmp_path / name / "model.safetensors" for name in ("whole", "parts"))
    assert whole.read_bytes() == parts.read_bytes()
    assert loss_of("parts", base) < loss_of(base, base) / 2


@pytest.mark.parametrize(
    ("saved_as", "read_as"),
    [("utf-8-sig", "utf-8"), ("utf-16", "utf-16"), ("utf-16-le",) * 2, ("cp1252",) * 2],
)
def test_a_file_from_windows_reads_as_a_clean_one(saved_as, read_as, tmp_path):
    (path := tmp_path / "text.txt").write_text(TEXT, saved_as, newline="\r\n")
    assert finetune.read_text(path, read_as) == TEXT


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (TEXT.encode("cp1252"), [], "not utf-8.*--encoding"),
        (TEXT.encode("utf-16"), [], "not utf-8.*--encoding"),
        ("bad tea".encode("utf-16-le"), [], "NUL.*--encoding"),
        (b"tea", ["--encoding", "tea"], "no text encoding named tea"),
        (b"bad tea", [], "has 7 tokens.*--length 7"),
        (b"", [], "has 0 tokens"),
        (TEXT.encode(), ["--out", "."], "holds other files"),
    ],
)
def test_bad_input_gets_a_message_that_names_the_cause(content, options, message, run, tmp_path):
    (tmp_path / "text.txt").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        run(*options)
