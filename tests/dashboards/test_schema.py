"""Databases of another MLflow: a colleague's is left as it is, and a sweep's own is migrated."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from helpers import ARCH, simulate, write_sweep

import branchsweep
from branchsweep import InputError, InputWarning
from dashboards.tracking import schema
from dashboards.tracking.experiments import open_client

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def older(tmp_path_factory):
    """Made by MLflow's own migrations, of which the last 12 are left out."""
    from alembic import command
    from mlflow.store.db import utils

    path = tmp_path_factory.mktemp("older") / "mlflow.db"
    with schema._engine(uri := f"sqlite:///{path}") as engine:
        utils.InitialBase.metadata.create_all(engine)
        assert not utils._all_tables_exist(engine)
        command.upgrade(utils._get_alembic_config(uri), schema._revisions()[12])
        assert not utils._all_tables_exist(engine)  # So MLflow would migrate it.
    return path


@pytest.fixture
def folder(tmp_path):
    simulate(tmp_path / "sweep", search={"trials": 1})
    return tmp_path / "sweep"


def test_a_colleagues_older_database_is_refused_and_unchanged(older, folder, tmp_path):
    uri = f"sqlite:///{(theirs := shutil.copy(older, tmp_path / 'theirs.db'))}"
    sweep = write_sweep(tmp_path, tracking={"uri": uri}, train={"epochs": 1})
    cure = f"is of an older MLflow .* run `mlflow db upgrade {uri}`"
    for attempt in (
        lambda: branchsweep.check_sweep(sweep),
        lambda: branchsweep.run_sweep(sweep, tmp_path / "out"),
        lambda: branchsweep.sync_sweep(folder, uri),
        lambda: open_client(uri),
    ):
        with pytest.raises(InputError, match=cure):
            attempt()
    with pytest.warns(InputWarning, match=f"{cure}.* This training is not logged"):
        branchsweep.train(ARCH, sweep, tmp_path / "model")
    assert theirs.read_bytes() == older.read_bytes()
    assert not (tmp_path / "out").exists()


def test_a_sweeps_own_older_database_is_migrated(older, folder):
    shutil.copy(older, folder / "mlflow.db")
    client = open_client(branchsweep.sync_sweep(folder)["uri"])
    assert len(client.search_runs([one.experiment_id for one in client.search_experiments()])) == 3


def test_a_newer_database_is_refused_with_the_cure_that_suits_its_owner(older, folder):
    with closing(sqlite3.connect(shutil.copy(older, folder / "mlflow.db"))) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(InputError, match=r"newer MLflow .* or name another store"):
        open_client(f"sqlite:///{folder}/mlflow.db")
    with pytest.raises(InputError, match=r"newer MLflow .* or delete the file"):
        branchsweep.sync_sweep(folder)
