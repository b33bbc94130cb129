from piper import PiperVoice, SynthesisConfig
from recording import record

TEXT = "Good morning. The kettle is on, and the paper has come. Shall we sit in the garden while it is dry?"


def speech(models):
    voice = PiperVoice.load(models / "piper/voice.onnx")
    steady = SynthesisConfig(noise_scale=0, noise_w_scale=0)  # the runtimes draw different noise
    return lambda: {
        f"sentence {n}": x.audio_float_array for n, x in enumerate(voice.synthesize(TEXT, steady))
    }


if __name__ == "__main__":
    record(speech)
