"""Reading an audio file for a model."""

from pathlib import Path

import torch
from torch import Tensor

from search_space.inputs.errors import InputError
from trainers.corpora.recordings import decode, open_recording
from trainers.corpora.utterance import RowError, Utterance


def read_audio(
    path: Path,
    sample_rate: int,
    offset_seconds: float = 0.0,
    duration_seconds: float | None = None,
    channel: int | None = None,
) -> Tensor:
    """Return a span of a file as (samples,): `channel` or else all mixed down, and resampled."""
    clip = Utterance(
        id="",
        text="",
        origin="",
        audio=path,
        offset_seconds=offset_seconds,
        duration_seconds=duration_seconds,
        channel=channel,
    )
    try:
        with open_recording(clip.recording) as file:
            return torch.from_numpy(decode(file, clip, sample_rate))
    except RowError as error:
        raise InputError(str(error)) from error
