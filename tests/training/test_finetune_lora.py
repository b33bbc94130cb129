import re

import numpy as np
import onnxruntime

import treadle as tr
from tests.training import tiny_bert


def test_the_adapters_learn_and_survive_merging_export_and_quantizing(tmp_path, capsys):
    weights, example = tiny_bert.write(tmp_path), tiny_bert.example()
    (tmp_path / "sentences").write_text(
        "".join(f"{label}\t{text}\n" for label, text in tiny_bert.sentences(200))
    )
    arguments = [tmp_path / "sentences", "--model", tmp_path, "--output", tmp_path / "out", "--epochs", 8]

    logits = example["main"](list(map(str, arguments)))

    scores = re.findall(r"([\d.]+)% of the held-out", capsys.readouterr().out)
    assert len(scores) == 3 and min(map(float, scores)) > 85
    np.testing.assert_allclose(logits["merged"], logits["adapted"], atol=1e-4)
    assert 0 < np.linalg.norm(logits["int8"] - logits["merged"]) < 0.1 * np.linalg.norm(logits["merged"])
    adapters = tr.load(tmp_path / "out/adapters.safetensors")
    assert len(adapters) == 2 * 2 * 2 + 2 and all(x.any() for x in adapters.values())

    model = example["Classifier"](example["load_pretrained"](tmp_path), 2)
    assert not model.load_state_dict(adapters, strict=False).unexpected_keys
    assert len(model.state_dict()) == len(weights) + len(adapters)
    ids, mask = example["load_tokenizer"](tmp_path)(["a " * 30 + "no", "yes", "b yes"])
    session = onnxruntime.InferenceSession(tmp_path / "out/merged.onnx")
    (served,) = session.run(None, {"input_ids": ids, "attention_mask": mask})
    np.testing.assert_allclose(served, model(ids, mask).numpy(), atol=1e-4)
