"""Fetch and export the models that the clients run: python tests/clients/make_models.py FOLDER"""

import shutil
import sys
import wave
from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download

SPEECH = [
    "The quick brown fox jumps over the lazy dog.",
    "Please bring the blue folder to the meeting on Tuesday.",
    "It was raining when the last train left the station.",
]


def minilm(folder):
    from sentence_transformers import SentenceTransformer

    SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", backend="onnx").save(str(folder))


def xenova(folder):
    snapshot_download(
        "Xenova/all-MiniLM-L6-v2", local_dir=folder, allow_patterns=["*.json", "onnx/model.onnx"]
    )


def smollm2(folder):
    from optimum.exporters.onnx import main_export

    main_export("HuggingFaceTB/SmolLM2-135M-Instruct", folder, "text-generation-with-past")


def whisper(folder):
    from optimum.exporters.onnx import main_export

    main_export("openai/whisper-tiny", folder, "automatic-speech-recognition-with-past")


def ctranslate2(folder):
    from ctranslate2.converters import TransformersConverter

    converter = TransformersConverter("openai/whisper-tiny", copy_files=["tokenizer.json"])
    converter.convert(str(folder), force=True)


def piper(folder):
    """The voice, and speech.wav, which the recognizers hear: its sentences, with a pause after each."""
    from piper import PiperVoice, SynthesisConfig

    for suffix in "onnx", "onnx.json":
        name = f"en/en_US/ljspeech/medium/en_US-ljspeech-medium.{suffix}"
        shutil.copy(hf_hub_download("rhasspy/piper-voices", name), folder / f"voice.{suffix}")
    voice = PiperVoice.load(folder / "voice.onnx")
    with wave.open(str(folder / "speech.wav"), "wb") as file:
        file.setparams((1, 2, voice.config.sample_rate, 0, "NONE", ""))
        for chunk in voice.synthesize(" ".join(SPEECH), SynthesisConfig(noise_scale=0, noise_w_scale=0)):
            file.writeframes(chunk.audio_int16_bytes + bytes(2 * 3 * voice.config.sample_rate))


if __name__ == "__main__":
    for make in minilm, xenova, smollm2, whisper, ctranslate2, piper:
        if not (target := Path(sys.argv[1], make.__name__)).exists():
            (draft := target.with_suffix(".draft")).mkdir(parents=True, exist_ok=True)
            make(draft)
            draft.rename(target)
