"""Dask collections give the in-memory result, lazily, on threads and on a cluster of two processes."""

import os

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from sklearn.datasets import make_blobs

from embedkit import TSNE, FrozenMap, ParametricTSNE

X, KINDS = make_blobs(500, 6, centers=4, random_state=0)
COLUMNS = list("abcdef")
OLD, NEW = pd.DataFrame(X[:300], columns=COLUMNS), X[300:]
LABELS = np.array(["north", "east", "south", "w"])[KINDS[:300]]


@pytest.fixture(scope="module")
def models():
    tsne = TSNE().fit(OLD)
    return {
        "standard": tsne,
        "frozen": FrozenMap(scale=True).fit(OLD, tsne.embedding_),
        "parametric": ParametricTSNE(hidden=(16,), epochs=3).fit(OLD, embedding=tsne.embedding_),
    }


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("name", ["standard", "frozen", "parametric"])
def test_an_array_in_any_chunks_gives_the_in_memory_result(name, models):
    model, rows = models[name], da.from_array(NEW, chunks=((70, 0, 1, 129), 4))
    expected, coordinates, placed = model.place(NEW), model.transform(rows), model.place(rows)
    assert (coordinates.chunks, coordinates.dtype) == (((70, 0, 1, 129), (2,)), expected.embedding.dtype)
    assert_close(coordinates.compute(), expected.embedding)
    gathered = placed.compute()
    for field in expected.ROW_FIELDS:
        if getattr(expected, field) is None:
            assert getattr(placed, field) is getattr(gathered, field) is None
        else:
            assert_close(getattr(placed, field).compute(), getattr(expected, field))
            assert_close(getattr(gathered, field), getattr(expected, field))
    assert_close(placed.to_frame().compute()["novelty"], expected.novelty)
    assert_close(model.transform(rows[rows[:, 0] > 0]).compute(), expected.embedding[NEW[:, 0] > 0])


def test_a_frame_is_matched_by_name_and_its_result_joins_back(models, tmp_path):
    table = pd.DataFrame(NEW, columns=COLUMNS).assign(id=[f"row{row}" for row in range(200)]).iloc[:, ::-1]
    table.to_csv(tmp_path / "new.csv", index=False)
    rows = dd.read_csv(tmp_path / "new.csv", blocksize=6000)  # every partition's index starts at 0
    assert rows.npartitions > 2
    expected, placed = models["frozen"].place(NEW), models["frozen"].place(rows)
    placed.to_frame(LABELS).assign(id=rows["id"]).to_parquet(tmp_path / "placed", write_index=False)
    result = pd.read_parquet(tmp_path / "placed")
    assert list(result) == ["tsne_1", "tsne_2", "novelty", "kl", "label", "confidence", "id"]
    assert list(result["id"]) == list(table["id"])
    assert list(result["label"]) == list(expected.transfer(LABELS)[0])
    assert_close(result[["tsne_1", "tsne_2"]], expected.embedding)
    assert_close(placed.compute().kl, expected.kl)
    assert_close(models["frozen"].transform(rows)["tsne_2"].head(3), expected.embedding[:3, 1])
    assert_close(models["frozen"].transform(rows[rows["a"] > 0]).compute(), expected.embedding[NEW[:, 0] > 0])


@pytest.mark.parametrize("name", ["frozen", "parametric"])
def test_columns_of_parquet_files_are_kept_beside_the_results(name, models, tmp_path):
    table = pd.DataFrame(NEW, columns=COLUMNS).assign(id=[f"00{row}" for row in range(200)], novelty=0)
    dd.from_pandas(table, npartitions=8).to_parquet(tmp_path, write_index=False)
    placed, expected = models[name].place(dd.read_parquet(tmp_path)), models[name].place(NEW)
    result = placed.to_frame(keep="id")
    assert list(result.compute()["id"]) == list(table["id"])
    assert_close(result[["id", "novelty"]].compute()["novelty"], expected.novelty)
    for keep in ("novelty", "absent"):
        with pytest.raises(ValueError, match=f"Cannot keep .'{keep}'"):
            placed.to_frame(keep=keep)


def test_nothing_is_read_early_and_a_later_refit_changes_nothing(models):
    reads = []

    def read(block):
        reads.append(len(block))
        return block

    model = FrozenMap().fit(OLD, models["standard"].embedding_)
    expected = model.place(NEW)
    placed = model.place(da.from_array(NEW, chunks=(50, 6)).map_blocks(read, meta=NEW[:0]))
    fields = placed.embedding, *placed.transfer(LABELS)
    model.fit(OLD, -models["standard"].embedding_)
    assert reads == []
    embedding, labels, _ = dask.compute(*fields)
    assert reads == [50] * 4
    assert_close(embedding, expected.embedding)
    assert list(labels) == list(expected.transfer(LABELS)[0])


def test_wrong_columns_fail_at_once_and_a_bad_row_names_its_block(models):
    model = models["frozen"]
    with pytest.raises(ValueError, match="5 features"):
        model.transform(da.zeros((10, 5)))
    with pytest.raises(ValueError, match="lacks 1 of the fitted columns: 'f'"):
        model.place(dd.from_pandas(OLD.iloc[:, :5], npartitions=2))
    broken = NEW.copy()
    broken[123, 4] = np.nan
    for rows in (
        da.from_array(broken, (50, 6)),
        dd.from_pandas(pd.DataFrame(broken, columns=COLUMNS), chunksize=50),
    ):
        with pytest.raises(ValueError, match=r"block 2: X contains NaN, first at row 23"):
            model.transform(rows).compute()


def test_a_cluster_gets_the_model_once_per_worker_and_survives_a_restart(models, tmp_path):
    class Tracer:
        """Leaves a line in a file named after each process that unpickles it."""

        def __init__(self):
            self.folder = tmp_path

        def __setstate__(self, state):
            self.__dict__.update(state)
            with (self.folder / str(os.getpid())).open("a") as log:
                log.write("arrived\n")

    traced = FrozenMap().fit(OLD, models["standard"].embedding_)
    traced.tracer = Tracer()
    array, frame = (
        da.from_array(NEW, (5, 6)),
        dd.from_pandas(pd.DataFrame(NEW, columns=COLUMNS), npartitions=7),
    )
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        assert_close(traced.transform(array).compute(), traced.transform(NEW))
        arrivals = {int(path.name): path.read_text() for path in tmp_path.iterdir()}
        assert arrivals == dict.fromkeys(client.run(os.getpid).values(), "arrived\n")
        for model in (models["frozen"], models["parametric"]):
            expected = model.place(NEW)
            assert_close(model.transform(frame).compute(), expected.embedding)
            for rows in (array, frame):
                assert_close(model.place(rows).compute().novelty, expected.novelty)
        pending = models["frozen"].place(frame).transfer(LABELS)[0]
        client.restart_workers(list(client.nthreads()))
        labels = pending.compute()
        assert list(labels) == list(models["frozen"].place(NEW).transfer(LABELS)[0])
