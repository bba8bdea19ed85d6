"""What a reader must be told beside a sweep's figures: changes, late test sets and failures."""

import re
from collections import defaultdict

from sweeps.config.ablation import BASELINE
from sweeps.config.search import DEFAULT_TRIALS
from sweeps.costs.metrics import FORECAST
from sweeps.ledger.entries import Entry
from sweeps.results.results import Results


def describe_late_tests(results: Results) -> list[str]:
    after = "the variants had been trained" if results.is_ablation else "models had been chosen"
    return [f"The test set '{name}' was added after {after}." for name in results.late_tests]


def describe_over_limits(results: Results) -> list[str]:
    """Count the trials that the limits keep off the front, the parent of cuts aside."""
    over = sum(not (entry.is_repeat or results.may_train(entry)) for entry in results.entries)
    return [f"{over} trial(s) are over the limits, and so off the front."] * bool(over)


def describe_restart(results: Results) -> list[str]:
    """Say what this run keeps of the earlier ones, if its sweep file has changed."""
    changes, search = results.history.changes, results.config.search
    if not changes or changes[-1].run != len(results.state.runs) - 1:
        return []
    lines = [*changes[-1].edits, f"All {changes[-1].kept} training(s) that had ended are kept."]
    lines += [*describe_over_limits(results), *describe_late_tests(results)]
    most = DEFAULT_TRIALS if search.trials is None and not search.max_time else search.trials
    if search.max_time and results.state.seconds >= search.max_time:
        lines.append("search.max_time is used up, so nothing more is trained until it is raised.")
    elif most and sum(entry.is_searched for entry in results.entries) >= most:
        lines.append(f"search.trials ({most}) is reached, so nothing is drawn until it is raised.")
    return lines


def failures_by_cause(results: Results) -> list[list[Entry]]:
    """Group the failed jobs whose errors differ only in numbers, the largest group first."""
    groups = defaultdict(list)
    for entry in results.entries:
        if entry.outcome.error:
            groups[re.sub(r"0x[\da-f]+|\d[\d.,]*", "#", entry.outcome.error)].append(entry)
    return sorted(groups.values(), key=len, reverse=True)


def ablation_faults(results: Results) -> list[str]:
    failed = [entry for entry in results.entries if entry.status == "failed"]
    lines = [f"{len(failed)} training(s) failed, and are left out with their pairs."] * bool(failed)
    names = results.roster.variant_names
    if count := sum(names.get(entry.model) == BASELINE for entry in failed):
        lost = results.status == "finished" and not any(p.baseline for p in results.confirmed)
        outcome = "nothing can be compared" if lost else "every comparison has fewer pairs"
        lines.insert(0, f"The baseline failed under {count} seed(s), so {outcome}.")
    return lines


def describe_sources(results: Results) -> list[str]:
    """Say where each cost that is not counted comes from."""
    lines = []
    for name in results.settings.measured_costs:
        source = results.scored[0].costs[name].source if results.scored else FORECAST
        said = "a forecast until the search ends" if source == FORECAST else source
        lines.append(f"{results.settings.cost_labels[name].header} is {said}.")
    return lines
