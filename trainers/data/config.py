"""The `data` section of a sweep file."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from search_space.inputs.schema import Record, Seed, UserPath, as_list

Corpora = Annotated[tuple[UserPath, ...], BeforeValidator(as_list), Field(min_length=1)]


def _name_tests(value: Any) -> Any:
    return value if isinstance(value, Mapping) else {} if value is None else {"test": value}


class DataConfig(Record):
    """`split_seed` is apart from the training seed, so that all seeds are scored on one dev set."""

    train: Corpora
    dev: Corpora | None = None
    test: Annotated[dict[str, Corpora], BeforeValidator(_name_tests)] = Field(default_factory=dict)
    dev_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.15
    split_seed: Seed = 0
    normalize_text: bool = True
    cache_dir: UserPath | None = None
