import numpy as np
import pandas as pd
from recording import record, sentences
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from tabular import ROWS, rows, serving

NAMES = np.array(["low", "middle", "high"])


def columns(_):
    def table(x):
        frame = pd.DataFrame(x[:, :4], columns=list("abcd"))
        return frame.assign(town=pd.Series(np.where(x[:, 4] > 0, "Zürich", "Oslo"), dtype=object))

    x, y, unseen = rows(missing=0.1)
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    prepare = make_column_transformer((numbers, list("abcd")), (OneHotEncoder(), ["town"]))
    model = make_pipeline(prepare, LogisticRegression()).fit(table(x), NAMES[y])
    feeds = {name: column.to_numpy()[:, None] for name, column in table(unseen).items()}
    return serving(to_onnx(model, table(x[:1])), feeds)


def text(_):
    texts = np.array(sentences(2 * ROWS), object)
    labels = [NAMES[len(line) % 3] for line in texts[ROWS:]]
    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression()).fit(texts[ROWS:], labels)
    options = {TfidfVectorizer: {"locale": "C"}}  # onnxruntime's default is one that a system may lack
    converted = to_onnx(model, initial_types=[("X", StringTensorType([None]))], options=options)
    return serving(converted, {"X": texts[:ROWS]})


def forest(_):
    return _fitted(RandomForestClassifier(100, max_depth=10, random_state=0))


def boosting(_):
    return _fitted(GradientBoostingRegressor(random_state=0))


def svm(_):
    return _fitted(make_pipeline(StandardScaler(), SVC(probability=True, random_state=0)))


def _fitted(model):
    x, y, unseen = rows()
    return serving(to_onnx(model.fit(x, y), x[:1]), {"X": unseen})


if __name__ == "__main__":
    record(columns, text, forest, boosting, svm)
