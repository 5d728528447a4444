"""Random histories of a folder of tables. After each step the stores are right, or the step was refused."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from numpy.testing import assert_allclose
from support import Crash, correlated, dying_at, files_in

import streampca

pytestmark = pytest.mark.slow

FEATURES = ["a", "b", "c"]
MODEL = streampca.fit(pd.DataFrame(correlated(100, 3), columns=FEATURES), 3)
choices = st.integers(0, 1000)
has_files = precondition(lambda self: self.tables)


class Lake(RuleBasedStateMachine):
    """`tables` is what the folder holds, and `held` what the stores must hold, each with ids."""

    has_keys = True

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        (self.root / "data").mkdir()
        self.random = np.random.default_rng(0)
        self.tables = {}
        self.held = {"state": self.rows(0), "codes": self.rows(0)}
        self.n_ids = 0
        self.n_names = 0

    def teardown(self):
        shutil.rmtree(self.root)

    def rows(self, count, first=0):
        values = self.random.standard_normal((count, 3)) * [3, 2, 1] + 5
        return pd.DataFrame(values, columns=FEATURES).assign(id=np.arange(first, first + count))

    def fresh(self, count):
        self.n_ids += count
        return self.rows(count, self.n_ids - count)

    def pick(self, choice):
        return sorted(self.tables)[choice % len(self.tables)]

    def put(self, table, name=None):
        self.n_names += 1
        name = name or f"{self.n_names * 37 % 101:03}-{self.n_names}.parquet"  # in no order of time
        self.tables[name] = table
        (table if self.has_keys else table[FEATURES]).to_parquet(self.root / "data" / name, index=False)

    def drop(self, name):
        (self.root / "data" / name).unlink()
        return self.tables.pop(name)

    @initialize()
    def start(self):
        for _ in range(3):
            self.put(self.fresh(30))
        self.run(sync=False)

    @rule(count=st.integers(5, 60), sync=st.booleans())
    def add(self, count, sync):
        self.put(self.fresh(count))
        self.run(sync)

    @has_files
    @rule(choice=choices, sync=st.booleans())
    def grow(self, choice, sync):
        name = self.pick(choice)
        self.put(pd.concat([self.tables[name], self.fresh(7)]), name)
        self.run(sync)

    @has_files
    @rule(choice=choices, keeps_name=st.booleans(), sync=st.booleans())
    def correct(self, choice, keeps_name, sync):
        name = self.pick(choice)
        table = self.drop(name).copy()
        table.iloc[1, 0] += 1
        self.put(table, name if keeps_name else None)
        self.run(sync)

    @precondition(lambda self: len(self.tables) > 1)
    @rule(choice=choices, sync=st.booleans())
    def delete(self, choice, sync):
        self.drop(self.pick(choice))
        self.run(sync)

    @has_files
    @rule(choice=choices, sync=st.booleans())
    def rename(self, choice, sync):
        self.put(self.drop(self.pick(choice)))
        self.run(sync)

    @precondition(lambda self: len(self.tables) > 1)
    @rule(choice=choices, extra=st.sampled_from([0, 0, 9]), is_done=st.booleans(), sync=st.booleans())
    def compact(self, choice, extra, is_done, sync):
        names = [self.pick(choice), self.pick(choice + 1)]
        self.put(pd.concat([*(self.tables[name] for name in names), self.fresh(extra)]))
        if not is_done:
            self.run(sync)
        for name in names:
            self.drop(name)
        self.run(sync)

    @has_files
    @rule(parts=st.integers(1, 3), sync=st.booleans())
    def shuffle(self, parts, sync):
        table = pd.concat([self.drop(name) for name in list(self.tables)])
        for rows in np.array_split(self.random.permutation(len(table)), parts):
            self.put(table.iloc[rows])
        self.run(sync)

    @rule(last_write=st.integers(0, 90), store=st.sampled_from(["state", "codes"]), sync=st.booleans())
    def kill(self, last_write, store, sync):
        self.put(self.fresh(11))
        with suppress(Crash, streampca.StreamPCAError), dying_at(last_write):
            self.step(store, sync)
        self.run(sync)

    def step(self, store, sync):
        options = {"id_column": "id"} if self.has_keys else {}
        options |= {"sync": True, "max_shrink": "100%"} if sync else {}
        if store == "state":
            streampca.update(self.root / store, self.root / "data", 3, workers=1, **options)
        else:
            streampca.encode(
                MODEL, self.root / "data", self.root / store, append=not sync, workers=1, **options
            )

    def run(self, sync):
        listed = pd.concat([self.tables[name] for name in sorted(self.tables)])
        for store, held in self.held.items():
            shown = listed if sync else pd.concat([held, listed]).drop_duplicates()
            is_clean = shown["id"].is_unique
            before = files_in(self.root / store) if len(held) else None
            try:
                self.step(store, sync)
            except streampca.InputError:
                # Only without keys can an accumulating step fail to tell rows that are in order.
                assert not is_clean or not (sync or self.has_keys)
                self.check(store, held, in_order=False)
                assert files_in(self.root / store) == before
            else:
                assert is_clean
                self.held[store] = shown
                self.check(store, shown, in_order=sync)

    def check(self, store, table, in_order):
        assert streampca.verify(self.root / store).rows == len(table)
        values = table[FEATURES].to_numpy()
        if store == "state":
            model = streampca.load(self.root / store)
            assert_allclose(model.mean, values.mean(axis=0), rtol=1e-9)
            covariance = model.components.T * model.explained_variance @ model.components
            assert_allclose(covariance, np.cov(values, rowvar=False), atol=1e-9)
            return
        scores = xr.open_zarr(self.root / store, consolidated=False)["scores"]
        expected = MODEL.transform(values)
        own = slice(None) if in_order else np.argsort(scores.values[:, 0])
        theirs = slice(None) if in_order else np.argsort(expected[:, 0])
        assert_allclose(scores.values[own], expected[theirs], atol=1e-9)
        if self.has_keys:
            assert scores["id"].values[own].tolist() == table["id"].to_numpy()[theirs].tolist()


@pytest.mark.parametrize("has_keys", [True, False])
def test_any_history_gives_a_fresh_fit_or_a_refusal(has_keys, monkeypatch, tune):
    tune(
        group_rows_per_feature=8,
        bundled_groups=2,
        most_index_runs=2,
        index_chunk_records=64,
        most_sorted_rows=50,
    )
    machine = type("Lake", (Lake,), {"has_keys": has_keys})
    run_state_machine_as_test(
        machine, settings=settings(max_examples=10, stateful_step_count=10, phases=[Phase.generate])
    )
