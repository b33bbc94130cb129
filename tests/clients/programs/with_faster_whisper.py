import numpy as np
from faster_whisper import WhisperModel, decode_audio
from faster_whisper.vad import get_speech_timestamps, get_vad_model
from recording import record


def detection(models):
    audio = np.resize(decode_audio(str(models / "piper/speech.wav")), 512 * 9375)  # five minutes
    return lambda: {
        "spans": [(span["start"], span["end"]) for span in get_speech_timestamps(audio)],
        "probabilities": get_vad_model()(audio[: 512 * 500].copy()),
    }


def transcription(models):
    model = WhisperModel(str(models / "ctranslate2"), "cpu", compute_type="float32")

    def work():
        segments = list(model.transcribe(str(models / "piper/speech.wav"), "en", vad_filter=True)[0])
        return {"text": [x.text for x in segments], "times": [(x.start, x.end) for x in segments]}

    return work


if __name__ == "__main__":
    record(detection, transcription)
