"""JSON-lines manifests, in NeMo's layout."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from search_space.inputs.document import list_problems
from search_space.inputs.errors import InputError
from trainers.corpora.utterance import Utterance, numbered_lines


class _Row(BaseModel):
    """Manifests carry other tools' fields too, so unknown ones are allowed."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    audio_filepath: Annotated[str, Field(min_length=1)]
    text: str
    offset: Annotated[float, Field(ge=0)] | None = None
    duration: Annotated[float, Field(gt=0)] | None = None
    speaker: str | None = None


def read_manifest(path: Path) -> list[Utterance]:
    """Read one utterance per line. Relative audio paths start at the manifest's folder."""
    utterances = []
    for origin, line in numbered_lines(path):
        try:
            row = _Row.model_validate_json(line)
        except ValidationError as error:
            keys, problem = list_problems(error)[0]
            raise InputError(": ".join([origin, *map(str, keys), problem])) from None
        utterances.append(
            Utterance(
                id=f"{row.audio_filepath}@{row.offset}" if row.offset else row.audio_filepath,
                audio=path.parent / row.audio_filepath,
                text=row.text,
                origin=origin,
                offset_seconds=row.offset or 0.0,
                duration_seconds=row.duration,
                speaker=row.speaker or None,
            )
        )
    return utterances
