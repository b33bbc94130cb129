"""Write the benchmark models as NAME.onnx, each with one input set in NAME.npz.

Usage: python make_models.py DIR [NAME...]

Models already in DIR are skipped. Needs torch, transformers, huggingface_hub,
safetensors, scikit-learn, onnx and onnxscript. A decoder goes into a folder, as NAME/model.onnx.
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import served_models
import torch
import transformers as hf
import tree_models
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

Inputs = dict[str, Tensor]
Model = tuple[nn.Module | Path, Inputs]  # a module to export, or a finished file

TEXT = "The quick brown fox jumps over the lazy dog, then naps by the river. " * 16
TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


class FirstOutput(nn.Module):
    """Call a transformers model by input name and keep its first output."""

    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *args: Tensor) -> Tensor:
        return self.model(**dict(zip(self.names, args, strict=True)))[0]


class Block(nn.Module):
    """A ResNet basic block."""

    def __init__(self, cin: int, cout: int) -> None:
        super().__init__()
        stride = cout // cin
        self.conv1 = nn.Conv2d(cin, cout, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(cout)
        self.conv2 = nn.Conv2d(cout, cout, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(cout)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(cin, cout, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(cout))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (y + self.downsample(x)).relu()


class ResNet18(nn.Module):
    """ResNet-18 with timm's parameter names."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512), Block(512, 512))
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((2, 3)))


def image() -> Inputs:
    return {"pixel_values": torch.randn(1, 3, 224, 224)}


def tokens(repo: str, *names: str) -> Inputs:
    encode = hf.AutoTokenizer.from_pretrained(repo)
    ids = torch.tensor([encode(TEXT, truncation=True, max_length=128)["input_ids"]])
    values = (ids, torch.ones_like(ids), torch.zeros_like(ids))
    return {k: v for k, v in zip(TOKEN_INPUTS, values, strict=True) if k in names}


def resnet18() -> Model:
    model = ResNet18()
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    model.load_state_dict(load_file(weights))
    return model, image()


def resnet50() -> Model:
    repo = "microsoft/resnet-50"
    return hf.AutoModelForImageClassification.from_pretrained(repo), image()


def mobilenetv2() -> Model:
    """Seeded weights; batch norms are calibrated to keep activations near 1."""
    config = hf.MobileNetV2Config(num_labels=1000, tf_padding=False)
    model = hf.MobileNetV2ForImageClassification(config)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(8, 3, 224, 224))
    return model, image()


def minilm() -> Model:
    repo = "Xenova/all-MiniLM-L6-v2"
    return Path(hf_hub_download(repo, "onnx/model.onnx")), tokens(repo, *TOKEN_INPUTS)


def vit() -> Model:
    repo = "google/vit-base-patch16-224"
    return hf.AutoModelForImageClassification.from_pretrained(repo), image()


def distilgpt2() -> Model:
    repo = "distilbert/distilgpt2"
    model = hf.AutoModelForCausalLM.from_pretrained(repo, use_cache=False)
    return model, tokens(repo, "input_ids", "attention_mask")


def whisper_encoder() -> Model:
    model = hf.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return model, {"input_features": 0.5 * torch.randn(1, 80, 3000)}


def mlp() -> Model:
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    return model, {"x": torch.randn(1, 784)}


def seeded_resnet50() -> Model:
    """This and the next need no download, for a GPU's machine may have no network."""
    return hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000)), image()


def seeded_minilm() -> Model:
    config = hf.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    ids = torch.randint(config.vocab_size, (1, 128))
    values = (ids, torch.ones_like(ids), torch.zeros_like(ids))
    return hf.BertModel(config, add_pooling_layer=False), dict(zip(TOKEN_INPUTS, values, strict=True))


def export(model: nn.Module, inputs: Inputs, path: Path) -> None:
    """Export with a dynamic batch axis, and a dynamic sequence axis for tokens."""
    # The tracer would treat an axis of size 1 as fixed, so trace a batch of 2.
    args = tuple(torch.cat([x, x]) for x in inputs.values())
    axes: tuple[object, ...] = tuple(
        {0: "batch", 1: "sequence"} if name in TOKEN_INPUTS else {0: "batch"} for name in inputs
    )
    if isinstance(model, hf.PreTrainedModel):
        model, axes = FirstOutput(model, list(inputs)), (axes,)
    program = torch.onnx.export(
        model.eval(),
        args,
        input_names=list(inputs),
        output_names=["output"],
        dynamic_shapes=axes,
        opset_version=18,
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which hold local paths
    program.save(path, external_data=False)


def write(build: Callable[[], Model], path: Path) -> dict[str, np.ndarray]:
    """Gives the inputs."""
    torch.manual_seed(0)
    model, inputs = build()
    if isinstance(model, Path):
        shutil.copyfile(model, path)
    else:
        export(model, inputs, path)
    return {name: x.numpy() for name, x in inputs.items()}


def main(*builders: Callable[[], Model]) -> None:
    """Write the models named on the command line, or all of them."""
    known = {build.__name__: build for build in builders}
    served = {Path(file).stem: file for file in served_models.MAKERS}
    names = [*known, *tree_models.MODELS, *served]
    if len(sys.argv) < 2 or sys.argv[1][:1] == "-" or set(sys.argv[2:]) - set(names):
        sys.exit(f"usage: {sys.argv[0]} DIR [NAME...]\nnames: {' '.join(names)}")
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or names:
        if name in served:
            if not (path := folder / served[name]).exists():
                served_models.MAKERS[path.name](partial := folder / f"partial.{path.name}")
                print(f"wrote {partial.replace(path)}", flush=True)
            continue
        path = folder / f"{name}.onnx"
        if path.exists() and path.with_suffix(".npz").exists():
            continue
        partial = folder / f"{name}.partial.onnx"
        inputs = (
            write(known[name], partial)
            if name in known
            else tree_models.write(tree_models.MODELS[name], partial)
        )
        np.savez(path.with_suffix(".npz"), **inputs)
        partial.replace(path)
        print(f"wrote {path}", flush=True)


if __name__ == "__main__":
    main(
        *(resnet18, resnet50, mobilenetv2, minilm, vit, distilgpt2, whisper_encoder, mlp),
        *(seeded_resnet50, seeded_minilm),
    )
