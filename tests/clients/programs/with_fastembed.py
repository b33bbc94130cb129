from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from recording import record, sentences

NAME = "Xenova/all-MiniLM-L6-v2"


def embeddings(models, parallel=None):
    TextEmbedding.add_custom_model(NAME, PoolingType.MEAN, True, ModelSource(hf=NAME), dim=384)
    model = TextEmbedding(NAME, specific_model_path=str(models / "xenova"))
    return lambda: {"embeddings": list(model.embed(sentences(1024), batch_size=32, parallel=parallel))}


def workers(models):
    return embeddings(models, parallel=2)


if __name__ == "__main__":
    record(embeddings, workers)
