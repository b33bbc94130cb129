from faster_whisper import decode_audio
from optimum.onnxruntime import ORTModelForCausalLM, ORTModelForFeatureExtraction, ORTModelForSpeechSeq2Seq
from recording import record, sentences
from transformers import AutoProcessor, AutoTokenizer


def features(models):
    tokenizer = AutoTokenizer.from_pretrained(models / "minilm")
    model = ORTModelForFeatureExtraction.from_pretrained(models / "minilm", subfolder="onnx")
    batches = [tokenizer(sentences(size), padding=True, return_tensors="pt") for size in (1, 4, 16, 32)]
    return lambda: {f"batch {n}": model(**x).last_hidden_state.numpy() for n, x in enumerate(batches)}


def generation(models, **options):
    tokenizer = AutoTokenizer.from_pretrained(models / "smollm2")
    model = ORTModelForCausalLM.from_pretrained(models / "smollm2", **options)
    prompt = tokenizer("The three largest cities of France are", return_tensors="pt")
    return lambda: _generated(model, **prompt, min_new_tokens=32, max_new_tokens=32)


def bound_generation(models):
    return generation(models, use_io_binding=True)


def whisper(models):
    processor = AutoProcessor.from_pretrained(models / "whisper")
    model = ORTModelForSpeechSeq2Seq.from_pretrained(models / "whisper", use_merged=True)
    assert model.decoder.path.name == "decoder_model_merged.onnx"
    heard = processor(
        decode_audio(str(models / "piper/speech.wav")), sampling_rate=16000, return_tensors="pt"
    )
    return lambda: _generated(model, **heard, language="en")


def _generated(model, **options):
    made = model.generate(**options, do_sample=False, return_dict_in_generate=True, output_logits=True)
    return {"tokens": made.sequences.numpy(), "logits": [step.numpy() for step in made.logits]}


if __name__ == "__main__":
    record(features, generation, bound_generation, whisper)
