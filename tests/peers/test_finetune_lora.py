"""examples/finetune_lora.py beside a BERT that is made of PyTorch's own transformer layer."""

import pytest
import torch
from torch.nn import functional

import treadle as tr
from tests.training import tiny_bert

PARTS = {
    "self_attn.out_proj": "attention.output.dense",
    "norm1": "attention.output.LayerNorm",
    "linear1": "intermediate.dense",
    "linear2": "output.dense",
    "norm2": "output.LayerNorm",
}


def pytorch_logits(weights, ids, mask):
    def embedding(name):
        return weights[f"bert.embeddings.{name}"]

    x = embedding("word_embeddings.weight")[ids] + embedding("token_type_embeddings.weight")[0]
    x = x + embedding("position_embeddings.weight")[: ids.shape[1]]
    x = functional.layer_norm(x, [32], embedding("LayerNorm.weight"), embedding("LayerNorm.bias"), 1e-12)
    layer = torch.nn.TransformerEncoderLayer(32, 2, 48, 0.0, "gelu", 1e-12, batch_first=True)
    for prefix in "bert.encoder.layer.0.", "bert.encoder.layer.1.":
        own = {name.removeprefix(prefix).removeprefix("attention.self."): w for name, w in weights.items()}
        for name in "query", "value":
            own[f"{name}.weight"] = (
                own[f"{name}.weight"] + 2 * own[f"{name}.up.weight"] @ own[f"{name}.down.weight"]
            )
        state = {}
        for kind in "weight", "bias":
            state |= {f"{theirs}.{kind}": own[f"{ours}.{kind}"] for theirs, ours in PARTS.items()}
            state[f"self_attn.in_proj_{kind}"] = torch.cat(
                [own[f"{n}.{kind}"] for n in ("query", "key", "value")]
            )
        x = torch.func.functional_call(layer, state, x, {"src_key_padding_mask": mask == 0}, strict=True)
    pooled = (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    return functional.linear(pooled, weights["head.weight"], weights["head.bias"])


def test_ten_steps_on_changing_lengths_give_pytorchs_losses(tmp_path):
    frozen, example = tiny_bert.write(tmp_path), tiny_bert.example()
    tr.random.seed(0)
    model = example["Classifier"](example["load_pretrained"](tmp_path), 2)
    trained = {
        name: torch.tensor(x.numpy(), requires_grad=True)
        for name, x in model.named_parameters()
        if x.requires_grad
    }
    weights = {name: torch.tensor(x) for name, x in frozen.items()} | trained
    step, optimizer = example["trainer"](model, 0.01), torch.optim.AdamW(trained.values(), 0.01)
    rows = sorted(tiny_bert.sentences(150), key=lambda row: len(row[1]))
    batches = list(example["batches_of"](rows, example["load_tokenizer"](tmp_path), ["no", "yes"]))
    assert (len(batches), len({ids.shape for ids, *_ in batches})) == (10, 10)

    for batch in batches:
        ids, mask, labels = map(torch.tensor, batch)
        optimizer.zero_grad()
        loss = functional.cross_entropy(pytorch_logits(weights, ids, mask), labels)
        loss.backward()
        optimizer.step()
        assert step(*batch).item() == pytest.approx(loss.item(), rel=1e-4)
