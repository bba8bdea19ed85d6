"""What an encoder is fed: a spectrogram or the waveform."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from branchsweep_base.errors import FieldError
from branchsweep_base.records import Count, Positive, Record, one_of, pick_variant

_Normalization = Literal["global", "utterance", "utterance_mean", "utterance_unbiased", "none"]
Normalization = Annotated[_Normalization, one_of("normalization", _Normalization)]


class Frontend(Record):
    """A front end turns audio into the stem's input: a spectrogram or the waveform.

    Every spectrogram but `kaldi` and `sherpa` holds the power in Slaney mel bands of a centred Hann
    STFT. Only the `wav2vec2` stem reads the waveform, and it reads nothing else. A key that belongs
    to another kind gives a warning.
    """

    is_waveform: ClassVar[bool] = False

    kind: str = Field(description="The kind of front end. A mapping without it is a `log_mel`.")
    sample_rate: Count = Field(16_000, description="The rate in Hz to which audio is resampled.")
    normalization: Normalization = Field(
        "global",
        description="Which statistics are taken out of each bin. `global` takes the training set's "
        "mean and variance, which are stored with the model. `utterance` and `utterance_unbiased` "
        "take the utterance's mean and variance, dividing by T or by T-1. `utterance_mean` takes "
        "only its mean, and `none` nothing. The model applies it, so the feature cache does not "
        "depend on it.",
    )

    @property
    def size(self) -> int:
        """The number of values in each input step."""
        raise NotImplementedError

    @property
    def steps_per_second(self) -> float:
        raise NotImplementedError

    def input_seconds(self, seconds: float) -> float:
        """Return the seconds of input that the encoder gets for this much audio, with padding."""
        return seconds

    @property
    def first_step_samples(self) -> int:
        """The fewest samples that give a step. Each hop beyond that gives another."""
        return 1

    @property
    def lookahead_seconds(self) -> float:
        """How far an input step reads past its own end."""
        return 0.0


class Spectrogram(Frontend):
    """The power in Slaney mel bands of a centred Hann STFT. Each kind takes its own log."""

    bins: Count = Field(80, description="The number of mel bands.")
    fft_samples: Count = Field(512, description="The size of the Fourier transform.")
    window_samples: Count = Field(
        400, description="The length of a window, which may not exceed `fft_samples`."
    )
    hop_samples: Count = Field(160, description="The distance between windows.")
    min_hz: Annotated[float, Field(ge=0)] = Field(
        0.0, description="The lower end of the mel bands."
    )
    max_hz: Positive | None = Field(
        None,
        description="The upper end of the mel bands. The default, and the most allowed, is half "
        "the sample rate.",
    )

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if self.window_samples > self.fft_samples:
            raise FieldError(("window_samples",), f"exceeds fft_samples ({self.fft_samples})")
        if not self.min_hz < (self.max_hz or self.sample_rate / 2) <= self.sample_rate / 2:
            raise FieldError(("max_hz",), "must lie between min_hz and half the sample rate")
        return self

    @property
    def size(self) -> int:
        return self.bins

    @property
    def steps_per_second(self) -> float:
        return self.sample_rate / self.hop_samples

    @property
    def reach(self) -> tuple[int, int]:
        """How many samples before and after its first a step reads, with one for pre-emphasis."""
        return self.fft_samples // 2 + 1, self.window_samples // 2

    @property
    def first_step_samples(self) -> int:
        return self.fft_samples % 2

    @property
    def lookahead_seconds(self) -> float:
        return max(0, self.window_samples / 2 - self.hop_samples) / self.sample_rate


class LogMel(Spectrogram):
    """ESPnet's log-mel spectrogram, which takes the natural log."""

    kind: Literal["log_mel"] = "log_mel"


class WhisperLogMel(Spectrogram):
    """Whisper's log-mel spectrogram.

    It takes the base-10 log, floors that 80 dB below the utterance's peak, and scales it to about
    [-1, 1].
    """

    kind: Literal["whisper"] = "whisper"
    normalization: Normalization = "none"
    fft_samples: Count = 400
    padded_seconds: Annotated[Positive, Field(le=600)] | None = Field(
        None,
        description="Shorter audio is extended to this length with silence, which counts towards "
        "the cost. Longer audio is never cut. Published Whisper models know only windows of 30 s.",
    )

    def input_seconds(self, seconds: float) -> float:
        return max(seconds, self.padded_seconds or 0)


class ParakeetLogMel(Spectrogram):
    """Parakeet's log-mel spectrogram.

    It takes the natural log after pre-emphasis, with a symmetric window and silence beyond the ends
    of the audio.
    """

    kind: Literal["parakeet"] = "parakeet"
    normalization: Normalization = "utterance_unbiased"
    preemphasis: Annotated[float, Field(ge=0, le=1)] = Field(
        0.97, description="The share of the previous sample that is subtracted from each sample."
    )

    @property
    def first_step_samples(self) -> int:
        return self.hop_samples + super().first_step_samples


class KaldiFbank(Spectrogram):
    """Kaldi's filter banks, as WeNet takes them: of 16-bit samples, and without dither.

    Its frames are not centred. Each loses its mean, and gets pre-emphasis and Povey's window. The
    bands are HTK's, and the log is natural.
    """

    kind: Literal["kaldi"] = "kaldi"
    min_hz: Annotated[float, Field(ge=0)] = 20.0

    @property
    def top_hz(self) -> float:
        return self.max_hz or self.sample_rate / 2

    @property
    def full_scale(self) -> int:
        """What a sample of 1 becomes."""
        return 2**15

    @property
    def reach(self) -> tuple[int, int]:
        return 0, self.window_samples - 1

    @property
    def first_step_samples(self) -> int:
        return self.window_samples

    @property
    def lookahead_seconds(self) -> float:
        return max(0, self.reach[1] + 1 - self.hop_samples) / self.sample_rate


class SherpaFbank(KaldiFbank):
    """The filter banks that sherpa-onnx computes, which are also Lhotse's.

    They are Kaldi's, of samples between -1 and 1. A frame is centred on its hop, the audio is
    mirrored at its ends, and by default the bands end 400 Hz below half the sample rate.
    """

    kind: Literal["sherpa"] = "sherpa"  # type: ignore[assignment]

    @property
    def top_hz(self) -> float:
        return self.max_hz or self.sample_rate / 2 - 400

    @property
    def full_scale(self) -> int:
        return 1

    @property
    def reach(self) -> tuple[int, int]:
        before = max(0, self.window_samples // 2 - self.hop_samples // 2)
        return before, self.window_samples - 1 - before

    @property
    def first_step_samples(self) -> int:
        return self.hop_samples - self.hop_samples // 2


class Waveform(Frontend):
    """The audio samples themselves."""

    is_waveform: ClassVar[bool] = True

    kind: Literal["waveform"] = "waveform"
    normalization: Normalization = "utterance"

    @property
    def size(self) -> int:
        return 1

    @property
    def steps_per_second(self) -> float:
        return self.sample_rate


FRONTENDS: dict[str, type[Frontend]] = {
    "log_mel": LogMel,
    "whisper": WhisperLogMel,
    "parakeet": ParakeetLogMel,
    "waveform": Waveform,
    "kaldi": KaldiFbank,
    "sherpa": SherpaFbank,
}


def _pick(data: Any) -> Frontend:
    named = {"kind": "log_mel"} | data if isinstance(data, dict) else data
    return pick_variant(named, FRONTENDS, "kind")


AnyFrontend = Annotated[SerializeAsAny[Frontend], BeforeValidator(_pick)]
