"""LoRA on a real BERT, beside PyTorch and transformers: python finetuning.py [NAME OR FOLDER]

It prints both systems' first ten losses, and then the time of a step of examples/finetune_lora.py. A batch is
16 padded sentences of up to 8 to 96 tokens. No length repeats until all have come.
"""

import runpy
import statistics
import sys
from pathlib import Path
from typing import Any

import changing
import compare
import numpy as np
from workloads import Call

STEPS, BATCH = 10, 16
EXAMPLE = Path(__file__).parents[1] / "examples/finetune_lora.py"


def pytorch_trainer(folder: Path, start: dict[str, Any]) -> Any:
    """The same training of Hugging Face's own model, from the same adapters and head."""
    import torch
    import transformers
    from torch.nn import functional

    bert = (
        transformers.BertModel.from_pretrained(folder, add_pooling_layer=False).eval().requires_grad_(False)
    )
    trained = {name: torch.tensor(x.numpy(), requires_grad=True) for name, x in start.items()}
    for name, module in bert.named_modules(prefix="bert"):
        if f"{name}.up.weight" in trained:
            down, up = trained[f"{name}.down.weight"], trained[f"{name}.up.weight"]
            module.register_forward_hook(lambda _, x, y, down=down, up=up: y + x[0] @ down.T @ up.T * 2)
    optimizer = torch.optim.AdamW(trained.values(), 1e-3, fused=True)

    def step(*batch: Any) -> Any:
        ids, mask, labels = map(torch.from_numpy, batch)
        optimizer.zero_grad()
        pooled = (bert(ids, mask).last_hidden_state * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        loss = functional.cross_entropy(pooled @ trained["head.weight"].T + trained["head.bias"], labels)
        loss.backward()
        optimizer.step()
        return loss

    return step


def trainer(system: str, name: str) -> Any:
    example = runpy.run_path(str(EXAMPLE))
    example["tr"].random.seed(0)
    model = example["Classifier"](example["load_pretrained"](folder := example["folder_of"](name)), 2)
    if system == "treadle":
        return example["trainer"](model)
    return pytorch_trainer(folder, {key: x for key, x in model.named_parameters() if x.requires_grad})


def lora(system: str, name: str) -> Call:
    step, rng, calls = trainer(system, name), np.random.default_rng(0), changing.lengths(8, 96, STEPS)

    def batch(length: int) -> tuple[Any, ...]:
        used = np.append(length, rng.integers(length // 3, length + 1, BATCH - 1))
        mask = np.int64(np.arange(length) < used[:, None])
        return rng.integers(1000, 20000, mask.shape) * mask, mask, rng.integers(0, 2, BATCH)

    return lambda: [step(*batch(length)).item() for length in next(calls)]


compare.BUILDERS["lora"] = lora


def main(name: str = "sentence-transformers/all-MiniLM-L6-v2") -> None:
    systems = ["torch", "treadle"]
    losses = np.array([lora(system, name)() for system in systems])
    for system, row in zip(systems, losses, strict=True):
        print(f"{system:8}", *[f"{loss:.6f}" for loss in row])
    print(f"The losses differ by at most {abs(losses[0] - losses[1]).max():.1e}", flush=True)
    times = compare.measure("lora", name, systems)
    steps = "  ".join(f"{system} {statistics.median(t) / STEPS * 1e3:.3g} ms" for system, t in times.items())
    print(f"A step: {steps}  lead {compare.lead(times, systems[:1])[1]:.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
