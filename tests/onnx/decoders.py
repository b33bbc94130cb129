"""Small decoders, and a client that feeds each present back as the past."""

import numpy as np

from tests.onnx.building import model

VOCABULARY, HEADS, WIDTH = 50, 2, 16
PAST = f"float[batch, {HEADS}, past_length, {WIDTH}]"
PRESENT = f"float[batch, {HEADS}, ?, {WIDTH}]"
ANY = "float[?, ?, ?, ?]"
APPEND = """
    "present.key" = Concat<axis = 2>("past_key_values.key", k)
    "present.value" = Concat<axis = -2>("past_key_values.value", v)
    keys = Identity("present.key")
    values = Identity("present.value")"""
WINDOW = """
    keys = Concat<axis = 2>("past_key_values.key", k)
    values = Concat<axis = 2>("past_key_values.value", v)
    "present.key" = Slice(keys, last, end, two)
    "present.value" = Slice(values, last, end, two)"""
LOOK_UP = "logits = MatMul(merged, out)"


def weights():
    rng, size = np.random.default_rng(0), HEADS * WIDTH
    shapes = {"table": (VOCABULARY, size), "out": (size, VOCABULARY)} | dict.fromkeys("QKV", (size, size))
    numbers = {"split": [0, 0, HEADS, WIDTH], "merge": [0, 0, -1], "last": [-5], "end": [2**62], "two": [2]}
    floats = {name: np.float32(rng.standard_normal(shape) / 2) for name, shape in shapes.items()}
    return floats | {name: np.int64(x) for name, x in numbers.items()}


def heads(name, source, weight):
    return f"""
        {name}_flat = MatMul({source}, {weight})
        {name}_split = Reshape({name}_flat, split)
        {name} = Transpose<perm = [0, 2, 1, 3]>({name}_split)"""


def attend(name, keys, values):
    return f"""
        {name}_keys = Transpose<perm = [0, 1, 3, 2]>({keys})
        {name}_scores = MatMul(q, {name}_keys)
        {name}_shares = Softmax({name}_scores)
        {name} = MatMul({name}_shares, {values})"""


def decoder(cache=APPEND, ending=LOOK_UP, inputs=""):
    return model(
        f"""g (int64[batch, length] input_ids, {inputs}
            {PAST} "past_key_values.key", {PAST} "past_key_values.value")
        => (float[batch, length, ?] logits, {PRESENT} "present.key", {PRESENT} "present.value") {{
            x = Gather(table, input_ids)
            {heads("q", "x", "Q")} {heads("k", "x", "K")} {heads("v", "x", "V")}
            {cache} {attend("mixed", "keys", "values")}
            turned = Transpose<perm = [0, 2, 1, 3]>(mixed)
            merged = Reshape(turned, merge)
            {ending}
        }}""",
        **weights(),
    )


def merged_decoder():
    """As optimum writes one: with a past, the encoder's keys are read from it, and their present is empty."""
    return model(
        f"""g (int64[batch, length] input_ids, float[batch, frames, {HEADS * WIDTH}] encoded,
            bool[1] use_cache_branch, {PAST} "past_key_values.decoder",
            float[batch, {HEADS}, frames, {WIDTH}] "past_key_values.encoder")
        => (float[batch, length, ?] logits, {PRESENT} "present.decoder", {PRESENT} "present.encoder") {{
            x = Gather(table, input_ids)
            {heads("q", "x", "Q")} {heads("k", "x", "K")}
            mixed, "present.decoder", "present.encoder" = If(use_cache_branch) <
                then_branch = later () => ({ANY} y, {ANY} own, {ANY} none) {{
                    own = Concat<axis = 2>("past_key_values.decoder", k)
                    none = Identity(nothing)
                    {attend("a", "own", "own")} {attend("b", *['"past_key_values.encoder"'] * 2)}
                    y = Add(a, b)
                }},
                else_branch = first () => ({ANY} y, {ANY} own, {ANY} other) {{
                    own = Identity(k)
                    {heads("other", "encoded", "V")}
                    {attend("a", "own", "own")} {attend("b", "other", "other")}
                    y = Add(a, b)
                }}>
            turned = Transpose<perm = [0, 2, 1, 3]>(mixed)
            merged = Reshape(turned, merge)
            {LOOK_UP}
        }}""",
        nothing=np.zeros((0, HEADS, 1, WIDTH), np.float32),
        **weights(),
    )


def tokens(counts, batch=1):
    """The feeds of a conversation."""
    rng = np.random.default_rng(1)
    return [{"input_ids": rng.integers(0, VOCABULARY, (batch, count))} for count in counts]


def feeding_back(session, conversation):
    """The logits of each turn, from something like an InferenceSession."""
    inputs, outputs = [x.name for x in session.get_inputs()], [x.name for x in session.get_outputs()]
    empty = np.zeros((len(conversation[0]["input_ids"]), HEADS, 0, WIDTH), np.float32)
    past, logits = {name: empty for name in inputs if name.startswith("past")}, []
    for feeds in conversation:
        switch = {"use_cache_branch": np.array([bool(logits)])} if "use_cache_branch" in inputs else {}
        results = dict(zip(outputs, session.run(None, feeds | past | switch), strict=True))
        logits.append(results.pop("logits"))
        past |= {name.replace("present", "past_key_values"): x for name, x in results.items() if x.size}
    return logits
