from lightgbm import LGBMClassifier
from onnxmltools import convert_lightgbm, convert_xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from recording import record
from tabular import rows, serving
from xgboost import XGBClassifier


def lightgbm(_):
    return _fitted(LGBMClassifier(n_jobs=1, random_state=0, verbose=-1), convert_lightgbm)


def xgboost(_):
    return _fitted(XGBClassifier(n_jobs=1, random_state=0), convert_xgboost)


def _fitted(model, convert):
    x, y, unseen = rows(missing=0.1)
    converted = convert(model.fit(x, y), initial_types=[("X", FloatTensorType([None, x.shape[1]]))])
    return serving(converted, {"X": unseen})


if __name__ == "__main__":
    record(lightgbm, xgboost)
