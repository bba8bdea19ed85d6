"""ESPnet training configs: the encoder, the front end, its normalisation and the tokens."""

import re
import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from branchsweep_base.errors import InputError
from branchsweep_base.records import Count, Positive, UserPath
from search_space.importers.espnet_encoders import ENCODERS
from search_space.importers.espnet_weights import espnet_names
from search_space.importers.foreign import ForeignModel, HeadNotReproducible, from_pieces
from search_space.importers.names import Names
from search_space.importers.options import Off, On, Options, Unset, all_of, only, refusal, section


def _parse_rate(rate: Any) -> Any:
    """Convert a sample rate such as `16k`, as recipes write it, to 16000."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?[kK]", str(rate))
    return round(1000 * float(match[1])) if match else rate


class _Enhancement(Options):
    # The sizes of the two networks that must be off.
    idle: ClassVar[tuple[str, ...]] = (
        "w*",
        "b*",
        "taps",
        "delay",
        "ref_channel",
        "use_dnn_mask_for_wpe",
    )

    use_wpe: Off = False
    use_beamformer: Off = False


class _FrontendConf(Options):
    fs: Annotated[Count, BeforeValidator(_parse_rate)] = 16_000
    n_fft: Annotated[Count, Field(multiple_of=2)] = 512
    win_length: Count | None = None
    hop_length: Count = 128
    n_mels: Count = 80
    fmin: Annotated[float, Field(ge=0)] | None = None
    fmax: Positive | None = None
    window: Annotated[str | None, only("hann")] = "hann"
    center: On = True
    normalized: Off = False
    onesided: On = True
    htk: Off = False
    apply_stft: On = True
    frontend_conf: _Enhancement | None = None

    def describe(self) -> dict[str, Any]:
        return {
            "sample_rate": self.fs,
            "bins": self.n_mels,
            "fft_samples": self.n_fft,
            "window_samples": self.win_length or self.n_fft,
            "hop_samples": self.hop_length,
            "min_hz": self.fmin or 0.0,
            "max_hz": self.fmax,
        }


class _UtteranceMvn(Options):
    norm_means: On = True
    norm_vars: bool = False
    eps: Annotated[float, only(1e-20)] = 1e-20


class _GlobalMvn(Options):
    stats_file: UserPath | None = None  # Recipes leave it to the command line.
    norm_means: bool = True
    norm_vars: bool = True
    eps: Positive = 1e-20


_NORMALIZERS: dict[str, type[Options]] = {"utterance_mvn": _UtteranceMvn, "global_mvn": _GlobalMvn}


class _Config(Options):
    encoder: Annotated[str | None, only(*ENCODERS)]
    encoder_conf: Any = None
    input_size: Count | None = None
    frontend: str | None = "default"
    frontend_conf: Any = None
    normalize: Annotated[str | None, only("global_mvn", "utterance_mvn", None)] = "utterance_mvn"
    normalize_conf: Any = None
    model: Annotated[str, only("espnet", "maskctc")] = "espnet"
    preencoder: Unset = None
    postencoder: Unset = None
    speech_volume_normalize: Unset = None
    token_type: str = "bpe"
    token_list: list[str] | UserPath | None = None

    @classmethod
    def is_idle(cls, key: str) -> bool:
        """Whether to ignore a key. Hundreds set up training, so only likely typos are refused."""
        return not key.startswith(("encod", "front", "normali", "input_"))


class EspnetModel(ForeignModel):
    prefixes = ("encoder.",)
    rebuilt = ("frontend.logmel.", "normalize.")
    ctc_projection = "ctc.ctc_lo"
    spellings: ClassVar[Mapping[str, str]] = {"embed.out.0.": "embed.out."}

    def read_options(self) -> None:
        self._check_sections()
        self.config = config = self.document.validate(_Config)
        self.encoder = section(self.document, "encoder_conf", ENCODERS[str(config.encoder)])
        # Given `input_size`, ESPnet builds no front end, and reads features that were made earlier.
        self.features_known = config.input_size is None or bool(config.frontend_conf)
        if not self.features_known:
            self.notes.append(
                "The config sets input_size, so it does not say how its features were made. The "
                "front end is Branchsweep's default log-mel."
            )
        elif config.input_size is not None:
            self.notes.append("frontend_conf is taken to describe the input_size features.")
        if "normalize" not in self.document.data:
            self.notes.append(
                "The config does not set normalize, so ESPnet's default, utterance_mvn, applies. "
                "A recipe may add global_mvn: the config.yaml beside a checkpoint records that."
            )

    def _check_sections(self) -> None:
        """Refuse what cannot be reproduced, with the causes in every section at once."""
        document, data = self.document, self.document.data
        kinds = {
            "encoder_conf": ENCODERS.get(str(data.get("encoder"))),
            "normalize_conf": _NORMALIZERS.get(str(data.get("normalize", "utterance_mvn"))),
        }
        steps = [partial(section, document, key, kind) for key, kind in kinds.items() if kind]
        has_frontend = data.get("input_size") is None or bool(data.get("frontend_conf"))
        all_of(partial(document.validate, _Config), *steps, *[self._frontend_conf] * has_frontend)

    def _frontend_conf(self) -> _FrontendConf:
        if (kind := self.document.data.get("frontend", "default")) != "default":
            raise InputError(self.document.locate(("frontend",), refusal(kind, "default")))
        return section(self.document, "frontend_conf", _FrontendConf)

    def describe(self) -> dict[str, Any]:
        frontend = self._features() | {"normalization": self._normalization()}
        return self.encoder.describe() | {"frontend": frontend}

    def _features(self) -> dict[str, Any]:
        if not self.features_known:
            return {"bins": self.config.input_size}
        conf = self._frontend_conf()
        if self.config.input_size not in (None, conf.n_mels):
            message = f"differs from the front end's n_mels, {conf.n_mels}. Remove one of them."
            raise InputError(self.document.locate(("input_size",), message))
        return conf.describe()

    def _normalization(self) -> str:
        if self.config.normalize == "utterance_mvn":
            conf = section(self.document, "normalize_conf", _UtteranceMvn)
            return "utterance" if conf.norm_vars else "utterance_mean"
        if self.config.normalize == "global_mvn":
            section(self.document, "normalize_conf", _GlobalMvn)
            return "global"
        return "none"

    def weight_names(self) -> Names:
        return espnet_names(self.architecture)

    def vocabulary(self, size: int) -> tuple[list[str], int]:
        tokens, kind = self.config.token_list, self.config.token_type
        if not self.features_known:
            raise HeadNotReproducible("it needs the features that it was trained on")
        if tokens is None:
            raise HeadNotReproducible("the config has no token_list")
        if isinstance(tokens, Path):
            try:
                tokens = [line.rstrip() for line in tokens.read_text("utf-8").splitlines()]
            except (OSError, UnicodeError) as error:
                raise InputError(self.document.locate(("token_list",), str(error))) from error
        if len(tokens) != size:
            message = f"has {len(tokens)} tokens, but the CTC head has {size} outputs"
            raise InputError(self.document.locate(("token_list",), message))
        match kind:
            case "char":
                return [" " if token == "<space>" else token for token in tokens], 0
            case "word":
                return [f" {token}" for token in tokens], 0
            case "bpe":
                return from_pieces(tokens), 0
        raise HeadNotReproducible(f"its token_type is '{kind}', not char, word or bpe")

    def statistics(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        stored = {
            name: tensors[key]
            for name in ("mean", "std")
            if (key := f"normalize.{name}") in tensors
        }
        if self.config.normalize != "global_mvn":
            if stored:
                message = "the checkpoint holds global statistics. Set this to global_mvn."
                raise InputError(self.document.locate(("normalize",), message))
            return {}
        conf = section(self.document, "normalize_conf", _GlobalMvn)
        # As in ESPnet, the checkpoint's statistics replace the file's.
        found = stored if len(stored) == 2 else self._read_statistics(conf)
        bins = self.architecture.frontend.size
        if any(values.shape != (bins,) for values in found.values()):
            message = f"the statistics are not those of {bins} bins"
            raise InputError(self.document.locate(("normalize",), message))
        return {
            "mean": found["mean"] if conf.norm_means else torch.zeros(bins),
            "std": found["std"] if conf.norm_vars else torch.ones(bins),
        }

    def _read_statistics(self, conf: _GlobalMvn) -> dict[str, Tensor]:
        key = ("normalize_conf", "stats_file")
        if conf.stats_file is None:
            message = "this key is required, since the checkpoint has no normalize.mean and .std"
            raise InputError(self.document.locate(key, message))
        try:
            stats = np.load(conf.stats_file, allow_pickle=False)
            if isinstance(stats, np.ndarray):  # Kaldi's layout, with the count after the sums.
                count, total, squares = stats[0, -1], stats[0, :-1], stats[1, :-1]
            else:
                with stats:
                    count, total, squares = stats["count"], stats["sum"], stats["sum_square"]
        except (OSError, EOFError, ValueError, LookupError, zipfile.BadZipFile) as error:
            message = f"cannot read statistics from {conf.stats_file} ({error})"
            raise InputError(self.document.locate(key, message)) from error
        mean = total / count
        std = np.sqrt(np.maximum(squares / count - mean**2, conf.eps))
        return {"mean": torch.as_tensor(mean), "std": torch.as_tensor(std)}
