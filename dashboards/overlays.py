"""Whether, and in which measures, several sweeps can be shown together."""

from typing import Any

from branchsweep_base.errors import InputError
from sweeps.results.results import Results
from trainers.jobs.recipe import Recipe


def axes_of(sweeps: dict[str, Results]) -> tuple[str, str]:
    """Return the error rate and the cost that all are shown in, which are the first's."""
    first = next(iter(sweeps.values()))
    return first.decided_by, first.main_cost


def _recipe_of(results: Results) -> dict[str, Any]:
    """Return the stored recipe, with the defaults of keys that were added since."""
    return Recipe().model_dump(mode="json") | results.config.train


def check_comparable(sweeps: dict[str, Results]) -> list[str]:
    """Refuse what cannot share axes, and return the other differences."""
    (leader, first), cautions = next(iter(sweeps.items())), []
    for name, results in sweeps.items():
        if not results.front_points:
            raise InputError(f"{name}: has no results yet")
        if results.audio_seconds != first.audio_seconds:
            raise InputError(f"{name}: its costs are for other audio_seconds than {leader}'s")
        for cost in first.cost_names:
            if not (own := results.scored[0].costs.get(cost)):
                cure = "The first sweep sets the axes, so put it first."
                raise InputError(f"{name}: has no {cost}. {cure}")
            if own.source != (source := first.scored[0].costs[cost].source):
                difference = f"{name}'s {cost} is {own.source}, and {leader}'s is {source}."
                if results.config.target or first.config.target:
                    raise InputError(f"{difference} Give both one target, and run them again.")
                cautions.append(difference)
        if results.learning.learned_nothing:
            cautions.append(f"No model of {name} has learned, so its front is noise.")
        if results.settings.fingerprint != first.settings.fingerprint:
            cautions.append(f"{name} has other data than {leader}, so errors may not compare.")
        if _recipe_of(results) != _recipe_of(first):
            cautions.append(f"{name} has another recipe than {leader}.")
        if results.decided_by != first.decided_by:
            own_rate, shown = results.decided_by.upper(), first.decided_by.upper()
            cautions.append(f"{name} chose its models by {own_rate}, and is shown in {shown}.")
        if bool(results.confirmed) != bool(first.confirmed):
            lucky, other = (leader, name) if results.confirmed else (name, leader)
            cautions.append(
                f"{lucky} has one seed for each model, and {other} has fresh seeds. The best of "
                f"many single seeds is partly luck, which favours {lucky}."
            )
        if left := results.unconfirmed_in(axes_of(sweeps)):
            trials = ", ".join(map(str, sorted({point.trial for point in left})))
            cautions.append(
                f"{name} did not confirm trial(s) {trials}. They are drawn hollow, by one seed."
            )
    return cautions
