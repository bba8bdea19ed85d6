"""Reading audio."""

from pathlib import Path

import soundfile
import torch
import torchaudio.functional as AF
from torch import Tensor

from search_space.inputs.errors import InputError

# Manifests round their durations, and codecs disagree on a file's length by a frame or two.
END_TOLERANCE_SECONDS = 0.1


def read_audio(
    path: Path, sample_rate: int, offset_seconds: float = 0.0, duration_seconds: float | None = None
) -> Tensor:
    """Return a span of a file as (samples,), mixed down to one channel and resampled."""
    if not path.is_file():
        raise InputError(f"{path}: no such audio file")
    try:
        with soundfile.SoundFile(path) as file:
            rate, seconds = file.samplerate, file.frames / file.samplerate
            end = offset_seconds + (duration_seconds or 0)
            if offset_seconds > seconds or end > seconds + END_TOLERANCE_SECONDS:
                raise InputError(f"{path}: lasts {seconds:.2f} s, but the span needs {end:.2f} s")
            file.seek(round(offset_seconds * rate))
            count = -1 if duration_seconds is None else round(duration_seconds * rate)
            samples = torch.from_numpy(file.read(count, "float32", always_2d=True)).mean(dim=1)
    except soundfile.LibsndfileError as error:
        raise InputError(f"{path}: not readable as audio ({error.error_string})") from error
    if not samples.isfinite().all():
        raise InputError(f"{path}: holds samples that are not finite numbers")
    return AF.resample(samples, rate, sample_rate) if len(samples) else samples
