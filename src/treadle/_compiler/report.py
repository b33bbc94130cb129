"""What a plan does, for people."""

from collections import Counter
from dataclasses import dataclass


@dataclass(frozen=True)
class StepReport:
    """One step of a plan."""

    kind: str
    """The kernel template, such as "map", "row" or "gemm"; "host" for a step that runs in Python."""
    shape: tuple[int, ...]
    """The space that it iterates over."""
    operations: tuple[str, ...]
    """The operations that were fused into it."""
    labels: tuple[str, ...]
    """The names of the model's nodes that it computes."""
    bytes_read: int
    bytes_written: int
    flops: int
    """Those of the direct algorithm, with a multiply-add as two."""
    seconds: float | None = None


@dataclass(frozen=True)
class Explanation:
    """The steps that a function became. Print it for a table."""

    steps: tuple[StepReport, ...]
    retraces: tuple[str, ...] = ()
    """For a jitted function, why it was traced again: the latest reasons, oldest first."""
    sizes: str = ""
    """The shapes of the tensor arguments, if any size in them is symbolic."""
    guards: tuple[str, ...] = ()
    """The limits that the trace and the plan set on the symbols. Other sizes get another."""

    def __str__(self) -> str:
        rows = [("step", "kind", "shape", "bytes read", "bytes written", "fused")]
        for number, step in enumerate(self.steps):
            sizes = f"{step.bytes_read:,}", f"{step.bytes_written:,}"
            shape = "x".join(map(str, step.shape)) or "scalar"
            rows.append((str(number), step.kind, shape, *sizes, ", ".join(step.operations) or "copy"))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        lines += [f"sizes: {self.sizes}"] * bool(self.sizes) + [f"guard: {x}" for x in self.guards]
        for reason, count in Counter(self.retraces).items():
            lines.append(f"traced again{f' {count} times' if count > 1 else ''} because {reason}")
        return "\n".join(lines)

    __repr__ = __str__
