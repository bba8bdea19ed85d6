"""A sweep's runs in an MLflow store: finding them by their tags, and changing them."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag, ViewType

from dashboards.tracking.experiments import experiment_named
from dashboards.tracking.records import milliseconds

SWEEP_TAG, _KEY_TAG, _PARENT_TAG = "branchsweep.sweep", "branchsweep.job", "mlflow.parentRunId"
# Written last, to say how far a run has been mirrored.
EPOCHS_TAG, STATE_TAG = "branchsweep.epochs", "branchsweep.state"
PARENT_RUN = "parent"
_EXPERIMENTS_PER_SEARCH = 100
_STATUSES = {
    "running": "RUNNING",
    "completed": "FINISHED",
    "finished": "FINISHED",
    "failed": "FAILED",
    "stopped": "KILLED",
    "shelved": "KILLED",
    "interrupted": "KILLED",
}


def key_of_run(job: str, mode: str) -> str:
    return job if mode == "full" else f"{job}.{mode}"


def find_run(client: MlflowClient, experiment: str, sweep_id: str, key: str) -> str | None:
    query = f"tags.`{SWEEP_TAG}` = '{sweep_id}' and tags.`{_KEY_TAG}` = '{key}'"
    return next((run.info.run_id for run in client.search_runs([experiment], query)), None)


@dataclass
class KnownRun:
    """What a run holds, as far as this process has read or written it."""

    id: str
    name: str
    status: tuple[str, int | None]  # With its end time.
    is_deleted: bool = False
    tags: dict[str, str] = field(default_factory=dict)
    params: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, run: Run) -> "KnownRun":
        info, data = run.info, run.data
        held = dict(data.tags), dict(data.params), dict(data.metrics)
        is_deleted = info.lifecycle_stage != "active"
        return cls(info.run_id, info.run_name, (info.status, info.end_time), is_deleted, *held)


class Runs:
    """The runs of one sweep, by key. They are found again by their tags, so none is made twice."""

    def __init__(self, client: MlflowClient, sweep_id: str, name: str) -> None:
        self.client, self._sweep_id = client, sweep_id
        self.experiment_id = self._own_experiment(name) or experiment_named(client, name)
        self.by_key: dict[str, KnownRun] = {}
        for run in sorted(self._search([self.experiment_id]), key=lambda run: -len(run.data.tags)):
            found = KnownRun.of(run)
            key = found.tags.get(_KEY_TAG)  # One that was being retired has none.
            # A request that timed out, and was sent again, may have been carried out twice.
            if not key or (self.by_key.setdefault(key, found) is not found and not found.params):
                self._delete(found)

    def _own_experiment(self, name: str) -> str | None:
        """Return the experiment that has the sweep's parent run, whatever it is called by now."""
        token, only_parent = None, f" and tags.`{_KEY_TAG}` = '{PARENT_RUN}'"
        named = self.client.get_experiment_by_name(name)
        ids = [named.experiment_id] if named and named.lifecycle_stage == "active" else []
        while True:
            if ids and (run := next(self._search(ids, only_parent), None)):
                return run.info.experiment_id
            if token == "":
                return None
            page = self.client.search_experiments(
                max_results=_EXPERIMENTS_PER_SEARCH, page_token=token
            )
            ids, token = [one.experiment_id for one in page], page.token or ""

    def _search(self, experiments: list[str], more: str = "") -> Iterator[Run]:
        query, token = f"tags.`{SWEEP_TAG}` = '{self._sweep_id}'{more}", None
        while True:
            page = self.client.search_runs(experiments, query, ViewType.ALL, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def ensure(self, key: str, name: str, started: float) -> KnownRun:
        if key not in self.by_key:
            tags = {SWEEP_TAG: self._sweep_id, _KEY_TAG: key}
            if key != PARENT_RUN:
                tags[_PARENT_TAG] = self.by_key[PARENT_RUN].id
            run = self.client.create_run(self.experiment_id, milliseconds(started), tags, name)
            self.by_key[key] = KnownRun.of(run)
        return self.by_key[key]

    def adopt(self, run: KnownRun) -> None:
        """Put a run under the parent run, which may have been replaced."""
        self.tag(run, {_PARENT_TAG: self.by_key[PARENT_RUN].id})

    def retire(self, key: str) -> KnownRun:
        """Move a run to MLflow's deleted ones. Without its key, it is not taken for a user's."""
        run = self.by_key.pop(key)
        self.client.delete_tag(run.id, _KEY_TAG)
        self._delete(run)
        return run

    def replace(self, key: str, started: float) -> KnownRun:
        """Start a run afresh, since MLflow can neither change a param nor remove a metric.

        It keeps its name, and the tags and description that a user may have given it.
        """
        old = KnownRun.of(self.client.get_run(self.retire(key).id))
        new = self.ensure(key, old.name, started)
        own = STATE_TAG, EPOCHS_TAG, _PARENT_TAG
        self.tag(new, {k: v for k, v in old.tags.items() if k not in own})
        return new

    def _delete(self, run: KnownRun) -> None:
        if not run.is_deleted:
            self.client.delete_run(run.id)

    def restore(self, run: KnownRun) -> None:
        self.client.restore_run(run.id)
        run.is_deleted = False

    def rename(self, run: KnownRun, name: str) -> None:
        self.client.update_run(run.id, name=name)
        run.name = name

    def log(
        self,
        run: KnownRun,
        params: Mapping[str, Any],
        figures: Mapping[str, float],
        curves: Sequence[Metric] = (),
    ) -> None:
        """Log the params that a run lacks, its curves' new points, and the figures that differ."""
        lacking = {key: str(value) for key, value in params.items() if key not in run.params}
        metrics, now = [*curves], milliseconds(time.time())
        for key, value in figures.items():
            if run.metrics.get(key) != value:
                # MLflow shows the value of the highest step.
                earlier = self.client.get_metric_history(run.id, key) if key in run.metrics else ()
                step = max((one.step + 1 for one in earlier), default=0)
                metrics.append(Metric(key, value, now, step))
        if metrics or lacking:
            self.client.log_batch(run.id, metrics, [Param(*item) for item in lacking.items()])
        run.params |= lacking
        run.metrics |= figures

    def tag(self, run: KnownRun, tags: Mapping[str, str | None]) -> None:
        """Set the tags that differ, and delete those that are None."""
        changed = {key: value for key, value in tags.items() if run.tags.get(key) != value}
        for key in (key for key, value in changed.items() if value is None):
            self.client.delete_tag(run.id, key)
            del run.tags[key]
        if given := {key: value for key, value in changed.items() if value is not None}:
            self.client.log_batch(run.id, tags=[RunTag(*item) for item in given.items()])
            run.tags |= given

    def set_status(self, run: KnownRun, status: str, ended: float | None) -> None:
        wanted, end = _STATUSES[status], milliseconds(ended) if ended else None
        if run.status[0] == wanted and (status == "running" or end in (None, run.status[1])):
            return
        if status == "running":
            self.client.update_run(run.id, wanted)
        else:
            self.client.set_terminated(run.id, wanted, end)
        run.status = wanted, end
