"""The `search` and `confirm` sections of a sweep file."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from branchsweep_base.errors import FieldError
from branchsweep_base.records import Count, Positive, Record, UserPath, as_list, one_of
from sweeps.config.baselines import Included
from sweeps.strategies.strategy import STRATEGIES

Measure = Literal["auto", "wer", "cer", "dev_loss", "train_loss"]

DEFAULT_TRIALS = 24
_RUNG_SHARES = (1 / 4, 1 / 2)
_SHORTEST_RUNG = 2  # Epochs. After one, most models are still on the blank plateau.
_UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_PART = r"(\d+(?:\.\d+)?)\s*(min|[smhd])\s*"


def _seconds(value: Any) -> Any:
    text = str(value).strip().lower()
    if re.fullmatch(f"(?:{_PART})+", text):
        return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    if clock := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d)", text):
        return sum(
            int(part) * unit for part, unit in zip(clock.groups(), (3600, 60, 1), strict=True)
        )
    if not re.fullmatch(r"[\d.e+-]+", text):
        raise ValueError(
            f"expected seconds, or a time such as 90m, 1h30m or 1:30:00, got {value!r}"
        )
    return value


Duration = Annotated[Positive, BeforeValidator(_seconds)]  # In seconds.


class Search(Record):
    """How a sweep chooses its candidates, and when it stops.

    No strategy proposes a candidate that was tried or is over a limit. When none is left, the sweep
    ends and says so. A proposal depends only on the seed and the results so far. With several
    workers those results depend on timing, so two runs can differ.
    """

    strategy: Annotated[str, BeforeValidator(STRATEGIES.check_name)] = Field(
        "auto",
        description="The strategy that proposes candidates: a built-in one, or one that a plugin "
        "has registered with `register_strategy`.",
    )
    steer_by: Annotated[Measure, one_of("measure", Measure)] = Field(
        "auto",
        description="The measure that the strategy and the rungs go by: `auto`, `wer`, `cer`, "
        "`dev_loss` or `train_loss`. It never changes how the front is judged, and all four "
        "measures are recorded at every epoch.\n\n"
        "`auto` is the error rate that decides the front. At the rungs it is dev loss if the "
        "median WER at the first rung is 90% or more, unless the head is a classifier. `wer` and "
        "`cer` are those rates on dev.\n\n"
        "`dev_loss` is the loss per token of the CTC layer or the classifier on dev. It leaves out "
        "transcripts that the tokens cannot spell or the frames cannot hold. `train_loss` is the "
        "epoch's loss per token. It is one figure for both modes, and favours models with less "
        "dropout.",
    )
    trials: Count | None = Field(
        None,
        description="How many distinct architectures to train, counting those that are stopped or "
        "fail. The default is 24, or no limit if `max_time` is set. Raise it to extend a sweep.",
    )
    max_time: Duration | None = Field(
        None,
        description="A time budget, in seconds or as a time such as `90m`, `1h30m` or `1:30:00`. "
        "It counts from the command's start, and adds up over the runs of one sweep.\n\n"
        "A short budget goes to quick models. The sweep times a few steps of some draws, and "
        "proposes only models of which a dozen whole trainings fit, four of them one after "
        "another. If even the quickest are slower, it keeps to those. Slower models follow once "
        "all of these have been tried, or when the budget is raised. `check` gives that bound and "
        "`trials_that_fit`, a rough count that leaves out the promotions of slow starters, and "
        "warns if fewer than 8 fit.\n\n"
        "New trials stop when the pace so far leaves only the time to promote and confirm, for "
        "which at most 70% of the budget is kept. A finalist is begun only if all its seeds can "
        "end in time, and those left out are named. Whatever still runs at the limit is cut off, "
        "and goes on if the limit is raised. If no training fits at all, `run` exits with status "
        "1.",
    )
    early_stopping: bool | None = Field(
        None,
        description="Whether a trial pauses at each rung, and goes on only if it is promoted. By "
        "default it is on for the `auto` strategy, or if `rungs` is given.\n\n"
        "The trials at a rung are ranked by non-dominated sorting of their costs and the "
        "`steer_by` measure. Each takes the rank of its better mode, and within a rank the greater "
        "hypervolume contribution comes first. While new trials remain, the best third may go on. "
        "When none remain, the rest of each rung's front goes on too, so a cheap model is never "
        "dropped for losing to larger ones. Workers never wait for a rung to fill.\n\n"
        "Slow starters then get a chance, in a sweep of over 16 trials of which five have "
        "finished. A line through the finished trials forecasts the final error from the measure "
        "at each rung. A stopped trial goes on if its forecast, less an allowance, beats every "
        "finished or running trial that costs no more. The allowance is one standard deviation of "
        "that line for each doubling of the trials beyond 16, up to two.\n\n"
        "The cuts of a `parent` that has a head get a first rung before any epoch, their "
        "screening. It scores a fifth of dev, though at least 1 minute and at most 10, and `auto` "
        "steers by CER there. Lists of budgets show it as -1.\n\n"
        "The learning rate always follows the plan for `train.epochs`. So a promoted trial ends "
        "with the weights that it would have had without a pause, and a stopped one has an error "
        "that was not annealed. Only trials that ran every epoch are on the front.",
    )
    rungs: Annotated[tuple[Count, ...], BeforeValidator(lambda value: as_list(value or ()))] = (
        Field(
            (),
            description="The epochs after which a trial can be stopped, each below `train.epochs`. "
            "The default is a quarter and a half of `train.epochs`, but none under 2.",
        )
    )
    warm_start: Annotated[
        tuple[UserPath, ...], BeforeValidator(lambda value: as_list(value or ()))
    ] = Field(
        (),
        description="Folders of earlier sweeps, whose dev results the `auto` strategy learns from. "
        "Their data, recipe and space may differ. They only guide proposals: their models are not "
        "on the new front, and may be proposed again.",
    )
    include: Included = Field(
        (),
        description="Architectures to try next, each a preset, a file, or the keys of an "
        "architecture file. They may lie outside the space, but not over a limit.\n\n"
        "They train ahead of any draw, for all epochs, and do not count towards `search.trials`. "
        "They teach the strategy and compete for the front. Unlike a baseline, one is retrained "
        "only if it is a finalist.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.warm_start and not STRATEGIES[self.strategy].multi_fidelity:
            raise FieldError(("warm_start",), "only the auto strategy can learn from another sweep")
        if self.rungs and self.early_stopping is False:
            raise FieldError(("rungs",), "these are for early stopping, which is turned off")
        return self

    @property
    def max_trials(self) -> int | None:
        """The number of trials to run, or None if only time ends the search."""
        if self.trials is None and self.max_time is None:
            return DEFAULT_TRIALS
        return self.trials

    @property
    def stops_early(self) -> bool:
        by_default = STRATEGIES[self.strategy].multi_fidelity or bool(self.rungs)
        return by_default if self.early_stopping is None else self.early_stopping

    def budgets(self, epochs: int) -> list[int]:
        """Return the epochs after which a trial can be stopped, and then the full number."""
        usual = {round(share * epochs) for share in _RUNG_SHARES}
        rungs = set(self.rungs) or {rung for rung in usual if rung >= _SHORTEST_RUNG}
        return sorted(rungs | {epochs}) if self.stops_early else [epochs]


class Confirm(Record):
    """A sweep ends by retraining its finalists with fresh seeds.

    The best of many trials is partly luck, so only those seeds make the reported figures. Until the
    sweep has finished, or without confirmation, figures come from one seed for each trial and say
    so. A sweep in which nothing has learned has no finalists.

    The finalists are, in order of priority: the trial with the lowest error, the baselines, the
    cheapest trial, the rest of the front, and the nearest misses.

    A model of the search's front that ends with fewer than two seeds, through failures,
    `max_models` or `search.max_time`, is named as not confirmed. `best` gives such a model only if
    no confirmed one is within its limits.
    """

    seeds: Annotated[int, Field(ge=0, le=1000)] = Field(
        3,
        description="The number of fresh seeds, which are the same for every finalist. An interval "
        "needs at least 2, and 0 turns confirmation off. A retraining that fails is replaced by "
        "another seed, up to this many times for one finalist.",
    )
    near_miss: Annotated[float, Field(ge=0)] = Field(
        0.1,
        description="A trial is a near miss if its error exceeds the front's at the same cost by "
        "at most this share. There are at most half as many near misses as models on the front, or "
        "two if that is more.",
    )
    max_models: Count | None = Field(
        None, description="The greatest number of finalists, not counting baselines."
    )

    @model_validator(mode="before")
    @classmethod
    def _read_switch(cls, data: Any) -> Any:
        switch = str(data).lower()
        if switch in ("false", "no", "off"):
            return {"seeds": 0}
        return {} if switch in ("true", "yes", "on") else data

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.seeds == 1:
            raise FieldError(("seeds",), "an interval needs at least 2, and 0 turns it off")
        return self
