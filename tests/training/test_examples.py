"""The examples run, on small inputs."""

import gzip
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import tokenizers
from PIL import Image

import treadle as tr
from tests.onnx import decoders
from treadle import nn

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, *arguments):
    return runpy.run_path(EXAMPLES / f"{name}.py")["main"](list(map(str, arguments)))


def test_digits(capsys):
    score = run("digits", "--epochs", 2)
    assert score > 0.85
    assert capsys.readouterr().out.count(f"{score:.1%}") == 2


def test_fashion_mnist_reads_plain_and_compressed_files(tmp_path):
    labels = np.arange(250, dtype=np.uint8) % 10
    images = np.broadcast_to(np.eye(28, dtype=np.uint8)[labels * 2, None] * 255, (250, 28, 28))
    for kind, array in (("images", images), ("labels", labels)):
        data = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        (tmp_path / f"train-{kind}-idx{array.ndim}-ubyte.gz").write_bytes(gzip.compress(data))
        (tmp_path / f"t10k-{kind}.idx{array.ndim}-ubyte").write_bytes(data)
    history = run("fashion_mnist", tmp_path, "--epochs", 4)
    assert history["accuracy"][-1] > 0.9


def test_char_transformer_learns_a_cycle(tmp_path, capsys):
    (tmp_path / "text").write_text("abcd" * 50)
    losses = run("char_transformer", tmp_path / "text", "--steps", 30, "--width", 16, "--depth", 1)
    assert losses[-1] < losses[0] * 0.8
    assert set(capsys.readouterr().out.split()[-1]) == set("abcd")


class Residual(nn.Sequential):
    def forward(self, x):
        return nn.functional.relu(x + super().forward(x))


def test_a_fine_tuned_resnet_gives_our_predictions_in_onnxruntime(tmp_path):
    stem = nn.Conv2d(3, 8, 7, 2, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 1000)
    resnet = nn.Sequential(*stem, Residual(nn.Conv2d(8, 8, 3, padding=1)), *head)
    before, after = tmp_path / "before.onnx", tmp_path / "after.onnx"
    tr.onnx.export(resnet, tr.zeros((2, 3, 16, 16)), before, ["x"], dynamic_axes={"x": [0]})
    for colour in ("red", "blue"):
        (folder := tmp_path / "pictures" / colour).mkdir(parents=True)
        (folder / "notes.txt").touch()
        for number in range(10):
            Image.new("RGBA", (20 + number, 20), colour).save(folder / f"{number}.PNG")

    model, images = run("finetune_resnet", before, tmp_path / "pictures", "--output", after, "--size", 16)

    (logits,) = onnxruntime.InferenceSession(after).run(None, {"pixels": images})
    np.testing.assert_allclose(logits, model(images).numpy(), rtol=1e-4, atol=1e-5)
    assert logits.shape == (4, 2)
    original = tr.onnx.load(before).state_dict()
    assert all((x != original[name]).any() for name, x in model.backbone.named_parameters())


def test_generate_gives_the_tokens_of_onnxruntime_until_the_end_token(tmp_path, capsys):
    words = {f"w{number}": number for number in range(decoders.VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "model.onnx").write_bytes(decoders.decoder().SerializeToString())
    tokens = run("generate", tmp_path, "w3 w4", "--tokens", 12)
    conversation = [{"input_ids": np.int64([ids])} for ids in ([3, 4], *([n] for n in tokens[:-1]))]
    logits = decoders.feeding_back(onnxruntime.InferenceSession(tmp_path / "model.onnx"), conversation)
    assert len(tokens) == 12 and tokens == [x[0, -1].argmax() for x in logits]
    printed = capsys.readouterr()
    assert printed.out.split() == [f"w{n}" for n in (3, 4, *tokens)] and "tokens a second" in printed.err
    (tmp_path / "generation_config.json").write_text(f'{{"eos_token_id": {tokens[5]}}}')
    assert run("generate", tmp_path, "w3 w4") == tokens[: tokens.index(tokens[5])]
