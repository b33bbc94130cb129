from recording import record, sentences
from sentence_transformers import SentenceTransformer


def embeddings(models):
    model = SentenceTransformer(str(models / "minilm"), backend="onnx")
    return lambda: {"embeddings": model.encode(sentences(256))}


if __name__ == "__main__":
    record(embeddings)
