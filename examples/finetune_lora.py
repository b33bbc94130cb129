"""Fine-tune a BERT from Hugging Face with LoRA. Then merge the adapters, export, quantize and serve it.

The sentences come from a file with a label, a tab and a sentence on each line. Without one, they are
made-up reviews, and those that are held out use adjectives that training never saw.
It needs `pip install "tokenizers>=1"`.
"""

import argparse
import json
import random
from pathlib import Path

import numpy as np
import tokenizers

import treadle as tr
from treadle import nn, optim
from treadle.data import DataLoader, random_split

WEIGHTS = ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin"]
INPUTS = ["input_ids", "attention_mask"]
MOST_TOKENS = 256


# The modules have the names that Hugging Face gives them, so its weights load as they are.
def named(**children):
    return nn.ModuleDict(children)


class Residual(nn.Module):
    def __init__(self, inner, width, eps):
        super().__init__()
        self.dense, self.LayerNorm = nn.Linear(inner, width), nn.LayerNorm(width, eps)

    def forward(self, x, update):
        return self.LayerNorm(x + self.dense(update))


class Layer(nn.Module):
    def __init__(self, width, inner, heads, eps):
        super().__init__()
        self.heads = heads
        projections = named(**{name: nn.Linear(width, width) for name in ("query", "key", "value")})
        self.attention = named(self=projections, output=Residual(width, width, eps))
        self.intermediate = named(dense=nn.Linear(width, inner))
        self.output = Residual(inner, width, eps)

    def forward(self, x, mask):
        batch, length, width = x.shape
        query, key, value = (
            project(x).reshape(batch, length, self.heads, width // self.heads).swapaxes(1, 2)
            for project in self.attention["self"].values()
        )
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, mask[:, None, None] != 0)
        x = self.attention["output"](x, mixed.swapaxes(1, 2).reshape(x.shape))
        return self.output(x, nn.functional.gelu(self.intermediate["dense"](x)))


class Bert(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.width = width = config["hidden_size"]
        eps = config.get("layer_norm_eps", 1e-12)
        self.embeddings = named(
            word_embeddings=nn.Embedding(config["vocab_size"], width),
            position_embeddings=nn.Embedding(config["max_position_embeddings"], width),
            token_type_embeddings=nn.Embedding(config["type_vocab_size"], width),
            LayerNorm=nn.LayerNorm(width, eps),
        )
        sizes = width, config["intermediate_size"], config["num_attention_heads"], eps
        self.encoder = named(layer=nn.ModuleList(Layer(*sizes) for _ in range(config["num_hidden_layers"])))

    def forward(self, ids, mask):
        words, positions, kinds, norm = self.embeddings.values()
        x = norm(words(ids) + kinds.weight[0] + positions(tr.arange(ids.shape[1])))
        for layer in self.encoder["layer"]:
            x = layer(x, mask)
        return x


class Adapted(nn.Module):
    """A frozen linear layer, and a trained change to its weight, of low rank. The change starts at zero."""

    def __init__(self, base, rank, alpha):
        super().__init__()
        self.base, self.scale = base, alpha / rank
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x)) * self.scale

    @tr.no_grad()
    def merged(self):
        self.base.weight += self.up.weight @ self.down.weight * self.scale
        return self.base


class Classifier(nn.Module):
    def __init__(self, bert, classes, rank=8, alpha=16):
        super().__init__()
        self.bert, self.head = bert.requires_grad_(False), nn.Linear(bert.width, classes)
        self.replace_projections(lambda linear: Adapted(linear, rank, alpha))

    def replace_projections(self, replacement):
        for layer in self.bert.encoder["layer"]:
            for name in "query", "value":
                layer.attention["self"][name] = replacement(layer.attention["self"][name])

    def forward(self, input_ids, attention_mask):
        kept = attention_mask[..., None].astype(tr.float32)
        return self.head((self.bert(input_ids, attention_mask) * kept).sum(axis=1) / kept.sum(axis=1))


def folder_of(model):
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(model, allow_patterns=["config.json", "tokenizer.json", "model*.safetensors*"])
    )


def load_pretrained(folder):
    config = json.loads((folder / "config.json").read_text())
    if config["model_type"] != "bert" or config["hidden_act"] != "gelu":
        raise SystemExit(
            f"{folder} holds a {config['model_type']} with {config['hidden_act']}, not a plain BERT"
        )
    bert = Bert(config)
    path = next((folder / name for name in WEIGHTS if (folder / name).exists()), folder / WEIGHTS[0])
    weights = {  # a model that was saved with a head has a prefix, and the oldest have TensorFlow's names
        name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): x
        for name, x in tr.load(path).items()
    }
    bert.load_state_dict({name: weights[name] for name in bert.state_dict()})
    return bert


def load_tokenizer(folder):
    """A function from sentences to their tokens and a mask, padded to the longest."""
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = tokenizers.Padding(), tokenizers.Truncation(MOST_TOKENS)
    compiled = tokenizer.compile()

    def encode(sentences):
        encoded = compiled.encode_batch(list(sentences))
        return np.int64([x.ids for x in encoded]), np.int64([x.attention_mask for x in encoded])

    return encode


def made_up_reviews():
    adjectives = {
        "good": "good great lovely superb pleasant charming wonderful excellent delightful fantastic",
        "bad": "bad awful dull terrible nasty boring horrible dreadful disappointing miserable",
    }
    openings = ["", "Honestly, ", "To my surprise, ", "We went back last week with a few old friends, and "]
    things = ["the film", "the soup", "our room", "the second half of the concert", "the view from the roof"]
    endings = [".", "!", ", I think.", ", and I would tell that to anyone who cared to ask me about it."]
    choose = random.Random(0).choice

    def review(words):
        label, said = choose(list(adjectives)), choose(list(adjectives))
        verdict = f"{'was' if said == label else 'was not'} {choose(adjectives[said].split()[words])}"
        return label, f"{choose(openings)}{choose(things)} {verdict}{choose(endings)}"

    return [review(slice(7)) for _ in range(640)], [review(slice(7, None)) for _ in range(160)]


def read_sentences(path):
    rows = [line.split("\t", 1) for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]
    if len(rows) < 5 or any(len(row) != 2 for row in rows):
        raise SystemExit(f"{path} needs five lines or more, each with a label, a tab and a sentence")
    return random_split(rows, [0.8, 0.2])


def batches_of(examples, encode, classes, shuffle=False):
    def collate(rows):
        labels, sentences = zip(*rows, strict=True)
        return *encode(sentences), np.int64([classes.index(label) for label in labels])

    return DataLoader(examples, batch_size=16, shuffle=shuffle, collate_fn=collate)


def trainer(model, rate=1e-3):
    optimizer = optim.AdamW([x for x in model.parameters() if x.requires_grad], rate)

    @tr.jit  # once it has seen the length change, one plan serves other lengths
    def step(ids, mask, labels):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(ids, mask), labels)
        loss.backward()
        optimizer.step()
        return loss

    return step


def served(path):
    runner = tr.Runner(path)
    return lambda *inputs: runner.run(dict(zip(INPUTS, inputs, strict=True)))["logits"]


@tr.no_grad()
def assess(title, predict, batches):
    logits, labels = map(np.concatenate, zip(*[(predict(*x), y) for *x, y in batches], strict=True))
    print(f"{title}: {np.mean(logits.argmax(axis=1) == labels):.1%} of the held-out sentences are right")
    return logits


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path, nargs="?")
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name, or a folder"
    )
    parser.add_argument("--output", type=Path, default="lora", help="the folder to write")
    parser.add_argument("--epochs", type=int, default=2)
    options = parser.parse_args(arguments)

    tr.random.seed(0)
    train, test = read_sentences(options.sentences) if options.sentences else made_up_reviews()
    classes = sorted({label for label, _ in [*train, *test]})
    folder = folder_of(options.model)
    bert, encode = load_pretrained(folder), load_tokenizer(folder)
    batches, held_out = (
        batches_of(train, encode, classes, shuffle=True),
        batches_of(test, encode, classes),
    )

    model = Classifier(bert, len(classes))
    step = trainer(model)
    for epoch in range(1, options.epochs + 1):
        print(f"epoch {epoch}  loss {np.mean([step(*batch).item() for batch in batches]):.4f}")
    results = {"adapted": assess("With adapters", tr.jit(model), held_out)}

    options.output.mkdir(parents=True, exist_ok=True)
    trained = {name: x for name, x in model.named_parameters() if x.requires_grad}
    tr.save(options.output / "adapters.safetensors", trained)

    model.replace_projections(Adapted.merged)
    merged, quantized = options.output / "merged.onnx", options.output / "int8.onnx"
    axes = {name: {0: "batch", 1: "length"} for name in INPUTS}
    tr.onnx.export(model, next(iter(batches))[:2], merged, INPUTS, ["logits"], axes)
    tr.onnx.quantize(merged, quantized)
    for path in merged, quantized:
        predict = served(path)
        results[path.stem] = assess(f"{path}, {path.stat().st_size / 1e6:.0f} MB", predict, held_out)

    sentence = test[0][1]
    print(f"{sentence!r} is {classes[predict(*encode([sentence])).argmax()]}")
    return results


if __name__ == "__main__":
    main()
