"""What a user can say about how a corpus is read."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from branchsweep_base.records import Record, UserPath, as_list, one_of

_Format = Literal[
    "audio_folder",
    "common_voice",
    "kaldi",
    "lhotse",
    "librispeech",
    "ljspeech",
    "nemo",
    "parquet",
    "speechbrain",
    "sphinx",
    "table",
    "webdataset",
    "word_folders",
]
Format = Annotated[_Format, one_of("format", _Format)]
_Name = Annotated[str, Field(coerce_numbers_to_str=True)]


class Columns(Record):
    """The names of a table's columns or a manifest's keys, where they are not the usual ones.

    Names match whatever their case, spaces and underscores. If several of the usual names are
    present, the first one listed here is used, and a note says so.
    """

    audio: str | None = Field(
        None,
        description="The column that holds the audio's path. The usual names are `audio_filepath`, "
        "`audio_filename`, `file_name`, `wav`, `audio_path`, `wav_path`, `wav_filename`, "
        "`audio_file`, `file_path`, `path`, `audio` and `file`.",
    )
    text: str | None = Field(
        None,
        description="The column that holds the transcript. The usual names are `text`, `sentence`, "
        "`transcription`, `transcript`, `wrd`, `words` and `normalized_text`.",
    )
    speaker: str | None = Field(
        None,
        description="The column that holds the speaker. The usual names are `speaker`, "
        "`speaker_id`, `spk_id`, `client_id` and `spk`.",
    )


class ReadOptions(Record):
    """The options that can be set for one corpus, or under `data` for all of them."""

    format: Format | None = Field(
        None,
        description="The corpus's format, which by default is recognised: `audio_folder`, "
        "`common_voice`, `kaldi`, `lhotse`, `librispeech`, `ljspeech`, `nemo`, `parquet`, "
        "`speechbrain`, `sphinx`, `table`, `webdataset` or `word_folders`.",
    )
    root: UserPath | None = Field(
        None,
        description="The folder at which relative audio paths start, and in which commands run. By "
        "default it is the corpus's own folder or one of the four above it, whichever holds the "
        "most of a sample of the audio. In a SpeechBrain corpus it replaces a leading "
        "`{data_root}` or `$data_root`.",
    )
    channel: Annotated[int, Field(ge=0)] | None = Field(
        None,
        description="The channel to use, counted from 0. By default the channels are averaged. A "
        "channel that the row itself names, in Kaldi's `segments` or in Lhotse, wins over this.",
    )
    columns: Columns | None = Field(
        None, description="The names of the columns for audio, text and speaker."
    )


class CorpusSource(ReadOptions):
    """A corpus with options of its own, written as a mapping in place of its path.

    It can stand under `data.train`, `data.dev` and `data.test`. An option that it leaves out is
    taken from `data`.
    """

    path: UserPath = Field(
        description="The corpus's file or folder, or a pattern for its shards such as "
        "`train-*.parquet` or `shard-{000..127}.tar`."
    )
    speakers: Annotated[tuple[_Name, ...], BeforeValidator(as_list), Field(min_length=1)] | None = (
        Field(None, description="The speakers to take from the corpus. By default all are taken.")
    )
