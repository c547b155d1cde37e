from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from embedkit.data.time.timeline import Timeline, timeline_of_frames
from embedkit.data.time.times import Times

BERLIN = pd.to_datetime(["2024-10-27T01:10Z", "2024-10-27T00:30Z", "2024-10-27T02:00Z"]).tz_convert(
    "Europe/Berlin"
)  # the clocks go back between the first two, so the wall clock has them in the wrong order


@pytest.mark.parametrize(
    "times",
    [
        [10, 2, 11],
        ["10", "2", "11"],
        ["10", " 2.5", "1e3"],
        torch.tensor([10.0, 2.0, 11.0]),
        [2**62 + 1, 2**62, 2**62 + 2],
        ["2024-10", "2024-09", "2024-11"],
        ["2024-01-01T09:00+00:00", "2024-01-01T10:00+02:00", "2024-01-01 09:30Z"],
        [date(2024, 1, 1), date(1500, 1, 1), datetime(2024, 1, 1, 5)],
        np.array(["2024-02", "2024-01", "2024-03"], dtype="datetime64[M]"),
        pd.to_timedelta([10, 2, 11], unit="s"),
        pd.Series(["10", "2", "11"], dtype="category", index=[5, 6, 7]),
        BERLIN,
        pa.chunked_array([pa.array(BERLIN)]),
        ["2/1/2024 1:05 PM", "1/13/2024", "2/2/2024"],
        ["1/2/2024", "13/1/2024 9:30", "2/2/2024"],
        ["01.02.24", "02.01.24", "03.02.24"],
        ["2024/02/01", "2 Jan 2024", "Mar 1, 2024"],
        list(BERLIN),
        pl.Series(BERLIN),
    ],
)
def test_rows_are_ordered_by_time(times):
    timeline = Timeline.of(3, times=times)
    assert timeline.frame.tolist() == [1, 0, 2]
    assert timeline.previous.tolist() == [1, -1, 0]


@pytest.mark.parametrize("seed", range(5))
def test_links_match_a_plain_search(seed):
    rng = np.random.default_rng(seed)
    ids, times = np.divmod(rng.choice(200, 60, replace=False), 20)
    previous = Timeline.of(60, ids, times).previous
    for row in range(60):
        earlier = [other for other in range(60) if ids[other] == ids[row] and times[other] < times[row]]
        assert previous[row] == max(earlier, key=times.__getitem__, default=-1)


@pytest.mark.parametrize("rate", [10, 50, 1000])
def test_readings_at_the_interval_each_get_a_bin_at_epoch_seconds(rate):
    times = (1_700_000_000 * rate + np.arange(500)) / rate
    assert Timeline.of(500, times=times).points(1 / rate)[0].n_frames == 500


def test_text_ids_are_not_numbers():
    timeline = Timeline.of(3, ["007", "7", "007"], [0, 0, 1])
    assert timeline.unit_ids[timeline.unit].tolist() == ["007", "7", "007"]
    assert timeline.previous.tolist() == [-1, -1, 0]


@pytest.mark.parametrize("kind", [bytes, object])
def test_ids_in_bytes_are_text(kind):
    assert Timeline.of(2, np.array([b"007", b"7"], kind)).unit_ids.tolist() == ["007", "7"]


def test_without_times_each_unit_counts_its_own_rows():
    assert Timeline.of(5, list("abaab")).frame.tolist() == [0, 0, 1, 2, 1]


@pytest.mark.parametrize(
    ("times", "interval", "frames"),
    [
        ([0.1, 0.29, 0.3, 0.39], 0.1, [0, 1, 2, 2]),
        ([-1, 0, 9, 10], "10", [0, 1, 1, 2]),
        (["2024-01-01 09:59", "2024-01-01 10:00", "2024-01-01 10:59", "2024-01-02"], "1h", [0, 1, 1, 2]),
        (["2024-01-07", "2024-01-08", "2024-01-14", "2024-01-15"], timedelta(weeks=1), [0, 1, 1, 2]),
    ],
)
def test_binning(times, interval, frames):
    points, point_of_row = Timeline.of(4, times=times).points(interval)
    assert points.frame[point_of_row].tolist() == frames
    assert len(points.frame) == 3


@pytest.mark.parametrize(
    ("ids", "times", "message"),
    [
        (["a", "a"], [3, 3], "Rows 0 and 1 repeat id 'a' at time 3"),
        (["a", "a"], ["2024-01-01T10:00+01:00", "2024-01-01T09:00Z"], "at time 2024-01-01T09:00Z"),
        (None, [3, 3], "pass ids"),
        (["a", None], [1, 2], "id of row 1 is missing"),
        (["a", ""], [1, 2], "id of row 1 is missing"),
        ("engine", [1, 2], "one entry per row"),
        (["a", np.nan], [1, 2], "id of row 1 is missing"),
        (pd.Series(["a", pd.NA], dtype="string"), [1, 2], "id of row 1 is missing"),
        (["a", "b"], [1, np.nan], "time of row 1"),
        (["a", "b"], pd.to_datetime(["2024-01-01", None]), "time of row 1"),
        (["a", "b"], ["03/04/2024", "04/04/2024"], "03/04/2024.*day or the month"),
        (["a", "b"], ["13/04/2024", "04/13/2024"], "day or the month"),
        (["a", "b"], ["T1", "T2"], "Cannot read the time 'T1'"),
        (["a", "b"], ["2024-01-01T10:00Z", "2024-01-01T11:00"], "with a time zone.*without"),
        (["a"], [1, 2], "ids has 1 entries for 2 rows"),
    ],
)
def test_bad_ids_and_times_are_named(ids, times, message):
    with pytest.raises(ValueError, match=message):
        Timeline.of(2, ids, times)


@pytest.mark.parametrize(("time", "interval"), [(1, "1h"), ("2024-01-01", 5), (1, 0), (1, "soon")])
def test_bad_intervals(time, interval):
    with pytest.raises(ValueError, match="interval must be"):
        Times.parse([time]).floor(interval)


def test_frames_of_different_sizes_need_ids():
    with pytest.raises(ValueError, match="pass ids"):
        timeline_of_frames([2, 3])
    assert timeline_of_frames([2, 0, 1], [["a", "b"], [], ["b"]]).previous.tolist() == [-1, -1, 1]
