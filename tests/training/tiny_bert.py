"""A folder like that of a BERT from Hugging Face, with seeded weights, and the example that loads it."""

import json
import runpy
from pathlib import Path

import numpy as np

import treadle as tr

WORDS = ["[PAD]", "[UNK]", "yes", "no", *"abcdefgh"]
CONFIG = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "max_position_embeddings": 40,
    "type_vocab_size": 2,
    "vocab_size": len(WORDS),
}


def example():
    return runpy.run_path(Path(__file__).parents[2] / "examples/finetune_lora.py")


def write(folder):
    source, weights = np.random.default_rng(0), {}
    for name, x in example()["Bert"](CONFIG).state_dict().items():
        values = source.standard_normal(x.shape, np.float32) * (1 if "_embeddings" in name else 0.15)
        weights[f"bert.{name}"] = values + name.endswith("LayerNorm.weight")
    tr.save(folder / "model.safetensors", weights)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    model = {"type": "WordLevel", "vocab": {word: n for n, word in enumerate(WORDS)}, "unk_token": "[UNK]"}
    tokenizer = {
        "version": "1.0",
        "model": model,
        "pre_tokenizer": {"type": "Whitespace"},
        "added_tokens": [],
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return weights


def sentences(count):
    """The label is the word that is hidden among the letters."""
    source = np.random.default_rng(1)
    for label in source.choice(["yes", "no"], count).tolist():
        yield label, " ".join(source.permutation([label, *source.choice(WORDS[4:], source.integers(1, 12))]))
