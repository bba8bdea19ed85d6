"""Copying the ledger into MLflow: one parent run for the sweep, and a child run per training.

A point of the front in the mode `cgmlp_only` has a run of its own too, so that the runs with the
tag `on_front` are the front.
"""

import json
from collections import defaultdict
from collections.abc import Mapping

from branchsweep_base.document import dump_yaml
from branchsweep_base.storage import digest
from dashboards.comparisons import comparison_table
from dashboards.pages.dashboard import state_of, write_dashboard
from dashboards.tables import SUFFIXES, to_csv
from dashboards.tracking import descriptions, links, records
from dashboards.tracking.experiments import open_client
from dashboards.tracking.runs import EPOCHS_TAG, PARENT_RUN, STATE_TAG, KnownRun, Runs, key_of_run
from sweeps.ledger.entries import Entry
from sweeps.results.points import Point
from sweeps.results.reports import front_columns
from sweeps.results.results import Results

_CAUTIONS, _DESCRIPTION = "cautions", "mlflow.note.content"
_DESCRIBED = "branchsweep.description"  # A hash of ours, by which a user's own is told from it.
_ARCHITECTURE = "architecture.yaml"
_CHANGEABLE_PARAMS = ("objectives", "audio_seconds", "limits.")
_OUTDATED = "outdated"  # The state of a run that has figures which no longer hold.


class Mirror:
    """A sweep's runs in MLflow. After an error, discard it and make a new one.

    A trial's run that the user deleted stays deleted. The parent's is restored.
    """

    def __init__(self, uri: str, results: Results) -> None:
        self.client = open_client(uri)
        self._runs = Runs(self.client, results.settings.sweep_id, results.name)
        self.experiment_id = self._runs.experiment_id

    @property
    def _parent(self) -> KnownRun:
        return self._runs.by_key[PARENT_RUN]

    @property
    def page_path(self) -> str:
        """The dashboard's address in the UI, after the server's own."""
        return f"/{links.page_path(self.experiment_id, self._parent.id)}"

    def sync(self, results: Results, *, with_page: bool = True) -> None:
        """Bring the runs up to date. Without `with_page`, the parent run gets only its status."""
        self._open_parent(results)
        front = {key_of_run(point.job, point.mode) for point in results.front_points}
        confirmed: dict[str, list[object]] = defaultdict(list)
        for point in results.confirmed:
            confirmed[point.job] += [point.seeds, point.wer, point.test_wer]
        shared = digest([self._parent.id, len(results.history.changes)], 6)
        for entry in results.entries:
            for mode in entry.costs:
                key = key_of_run(entry.id, mode)
                if mode == "full" or key in front:
                    state = f"{shared} {_state_of_trial(entry, results)} {confirmed.get(entry.id)}"
                    self._sync_trial(entry, results, mode, state, is_on_front=key in front)
                elif key in self._runs.by_key and not self._runs.by_key[key].is_deleted:
                    self._runs.retire(key)
        if with_page:
            self._sync_parent(results)

    def rebuild_artifacts(self, results: Results) -> None:
        """Write any file that a trial's run has lost, and the parent's in any case.

        Someone else's folder could hold a dashboard with any script.
        """
        for point in results.points:
            run = self._runs.by_key.get(key_of_run(point.job, point.mode))
            if not run or run.is_deleted:
                continue
            if _ARCHITECTURE not in (one.path for one in self.client.list_artifacts(run.id)):
                self._log_architecture(run, point, results)
        self._log_sweep_files(results)

    def _open_parent(self, results: Results) -> None:
        runs, created = self._runs, results.settings.created
        parent = runs.ensure(PARENT_RUN, results.name, created)
        if parent.is_deleted:
            runs.restore(parent)
        params = {key: str(value) for key, value in records.sweep_params(results).items()}
        held = (item for item in parent.params.items() if item[0].startswith(_CHANGEABLE_PARAMS))
        if any(params.get(key) != value for key, value in held):
            parent = runs.replace(PARENT_RUN, created)
        starts = (run["started"] for run in results.state.runs)
        ends = (entry.ended or entry.started for entry in results.entries)
        ended = None if results.status == "running" else max([created, *starts, *ends])
        runs.set_status(parent, results.status, ended)

    def _sync_trial(
        self, entry: Entry, results: Results, mode: str, state: str, *, is_on_front: bool
    ) -> None:
        runs, key, state = self._runs, key_of_run(entry.id, mode), f"{state} {is_on_front}"
        run = runs.by_key.get(key)
        run = run or runs.ensure(key, records.trial_name(entry, results, mode), entry.started)
        if run.is_deleted:
            return
        # A running sweep may confirm a model again, so outdated figures go only at its end.
        is_final = results.status == "finished"
        if run.tags.get(STATE_TAG) not in (state, f"{state} {_OUTDATED}" * (not is_final)):
            figures = records.trial_figures(entry, results, mode)
            if any(records.is_figure(name) for name in run.metrics.keys() - figures.keys()):
                if is_final:
                    run = runs.replace(key, entry.started)
                else:
                    state += f" {_OUTDATED}"
            self._update_trial(run, entry, results, mode, figures)
            progress = {EPOCHS_TAG: str(len(entry.outcome.curve)), STATE_TAG: state}
            runs.tag(run, records.trial_tags(entry, results, mode, is_on_front) | progress)
        runs.set_status(run, results.status_of(entry), entry.ended)

    def _update_trial(
        self, run: KnownRun, entry: Entry, results: Results, mode: str, figures: dict[str, float]
    ) -> None:
        runs, point = self._runs, next(p for p in results.points_of(entry) if p.mode == mode)
        if run.metrics.get("audio_seconds") != results.audio_seconds:
            self._log_architecture(run, point, results)
        if run.name.endswith(" (retrained)"):  # As an earlier release named it.
            runs.rename(run, records.trial_name(entry, results, mode))
        curves = records.trial_curves(entry, mode, int(run.tags.get(EPOCHS_TAG, 0)))
        runs.log(run, {} if run.params else records.trial_params(entry, results), figures, curves)
        runs.adopt(run)
        if point.wer is not None and not entry.is_repeat:
            link = descriptions.describe_trial(point, self.experiment_id, self._parent.id)
            if run.tags.get(_DESCRIPTION) != link:
                runs.tag(run, _describing(self.client.get_run(run.id).data.tags, link))

    def _log_architecture(self, run: KnownRun, point: Point, results: Results) -> None:
        self.client.log_text(run.id, records.architecture_file(point, results), _ARCHITECTURE)

    def _sync_parent(self, results: Results) -> None:
        parent, state = self._parent, state_of(results)
        if parent.tags.get(STATE_TAG) == state and _DESCRIBED in parent.tags:
            return
        self._log_sweep_files(results)
        if not results.entries:  # Its recipe may yet change.
            return
        self._runs.log(parent, records.sweep_params(results), records.sweep_figures(results))
        text = descriptions.describe_sweep(results, self.experiment_id, parent.id)
        experiment = self.client.get_experiment(self.experiment_id)
        for tag in _describing(experiment.tags, text).items():
            self.client.set_experiment_tag(self.experiment_id, *tag)
        tags = records.sweep_tags(results) | _describing(
            self.client.get_run(parent.id).data.tags, text
        )
        if results.cautions or _CAUTIONS in parent.tags:
            tags[_CAUTIONS] = " ".join(results.cautions)
        self._runs.tag(parent, tags | {STATE_TAG: state})

    def _log_sweep_files(self, results: Results) -> None:
        files = {
            "sweep.yaml": dump_yaml(results.config.as_stored()),
            "provenance.json": json.dumps(results.provenance(), indent=2),
            "front.csv": to_csv(results.front_rows(), front_columns(results)),
        }
        for form, suffix in SUFFIXES.items() if results.compared else ():
            files[f"comparisons.{suffix}"] = comparison_table(results, form)
        for name, text in files.items():
            self.client.log_text(self._parent.id, text, name)
        self.client.log_artifact(self._parent.id, str(write_dashboard(results)))


def _state_of_trial(entry: Entry, results: Results) -> str:
    added = [one.values.get(entry.architecture_id) for one in results.measurements.costs.values()]
    tested = results.measurements.tested.get(entry.id)
    scores = tested and digest(repr(tested), 6)
    return f"{entry.status} {len(entry.outcome.curve)} {added} {scores}"


def _describing(tags: Mapping[str, str], text: str) -> dict[str, str]:
    """Return the tags that make `text` the description, unless a user has written one."""
    now = tags.get(_DESCRIPTION, "")
    is_ours = now in ("", tags.get(_CAUTIONS)) or digest(now) == tags.get(_DESCRIBED)
    return {_DESCRIPTION: text, _DESCRIBED: digest(text)} if is_ours else {}
