"""Made-up rows for the classical models, and a way to serve one that has been converted."""

import numpy as np
import onnxruntime
from sklearn.datasets import make_classification

ROWS = 1000


def rows(missing=0.0):
    """Twenty features and three classes: the rows to fit, their classes, and other rows to predict."""
    x, y = make_classification(3 * ROWS, 20, n_informative=10, n_classes=3, random_state=0)
    x[np.random.default_rng(0).random(x.shape) < missing] = np.nan
    return np.float32(x[ROWS:]), y[ROWS:], np.float32(x[:ROWS])


def serving(model, feeds):
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])

    def work():
        results = {}
        for output, value in zip(session.get_outputs(), session.run(None, feeds), strict=True):
            if isinstance(value, list):  # a dict for each row, from class to probability
                results[f"{output.name} keys"] = list(value[0])
                value = [list(row.values()) for row in value]
            results[output.name] = (
                value.tolist() if getattr(value, "dtype", None) == np.dtype(object) else value
            )
        return results

    return work
