"""Figures, checked by the pixels and the text that a reader would see."""

import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from matplotlib import pyplot as plt
from matplotlib.colors import to_hex

from embedkit import plot
from embedkit.core.extras import require
from embedkit.plot import View, colors

POINTS = np.array([[0.0, 0.0], [10.0, 0.0], [0.0, 4.0], [10.0, 4.0]])
AWKWARD = ["$x$", "$\\broken{$", "</script>", "=1+1", "_hidden"]


@pytest.fixture(autouse=True)
def close_figures():
    matplotlib.use("agg")
    yield
    plt.close("all")


def colors_at(ax, points):
    ax.figure.canvas.draw()
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())
    columns, rows = ax.transData.transform(points).astype(int).T
    return [to_hex(pixel / 255) for pixel in pixels[len(pixels) - 1 - rows, columns]]


def legend_of(ax):
    legend = ax.get_legend()
    pairs = zip(legend.get_texts(), legend.legend_handles, strict=True)
    return {text.get_text(): to_hex(handle.get_color()) for text, handle in pairs}


@pytest.mark.parametrize(
    ("color", "labels", "order"),
    [
        (["c10", "c2", "c10", "C1"], ["c10", "c2", "c10", "C1"], ["C1", "c2", "c10"]),
        (["007", "7", None, "7"], ["007", "7", "(missing)", "7"], ["007", "7", "(missing)"]),
        ([2.0, -1.0, np.nan, 2.0], ["2", "-1", "(missing)", "2"], ["-1", "2", "(missing)"]),
        ([True, False, True, True], ["True", "False", "True", "True"], ["False", "True"]),
        ([1, "a", 1, "a"], "1a1a", "1a"),
        (np.array([b"b", b"a", b"a", b"b"]), "baab", "ab"),
        (pd.Categorical(list("lhlh"), ["l", "unused", "h"]), "lhlh", "lh"),
        (pd.Series([1, 0, 0, 1], index=[3, 2, 1, 0], dtype="Int64"), "1001", "01"),
        (pl.Series(list("xyyx"), dtype=pl.Categorical), "xyyx", "xy"),
        (torch.tensor([3, 1, 3, 1]), "3131", "13"),
    ],
)
def test_each_point_has_the_colour_of_its_legend_entry(color, labels, order):
    (ax,) = plot.scatter(POINTS, color).axes
    legend = legend_of(ax)
    assert list(legend) == list(order)
    assert len(set(legend.values())) == len(legend)
    assert colors_at(ax, POINTS) == [legend[label] for label in labels]


def test_numbers_follow_the_colour_bar():
    (ax,) = plot.scatter(POINTS, pd.Series([0.5, 2.5, np.inf, 0.5], name="heat")).axes
    low, high = (to_hex(matplotlib.colormaps["viridis"](end)) for end in (0.0, 1.0))
    assert colors_at(ax, POINTS) == [low, high, colors.MISSING, low]
    (bar,) = ax.child_axes
    assert (bar.get_ylim(), bar.get_ylabel()) == ((0.5, 2.5), "heat")


def test_dates_are_a_scale_and_the_kind_can_be_forced():
    dates = pd.Series(pd.date_range("2024-01-01", periods=4, tz="UTC"))
    assert "2024-01-04" in plot.scatter(POINTS, dates).axes[0].child_axes[0].get_yticklabels()[1].get_text()
    assert plot.scatter(POINTS, [1, 2, 3, 4], categorical=False).axes[0].get_legend() is None
    assert list(legend_of(plot.scatter(POINTS, [0.5] * 4, categorical=True).axes[0])) == ["0.5"]


def test_a_legend_lists_only_the_commonest_of_many_categories():
    labels = [f"id{row}" for row in range(300)] + ["id299"] * 5
    legend = legend_of(plot.scatter(np.random.default_rng(0).normal(size=(305, 2)), labels).axes[0])
    assert "id299" in legend
    assert list(legend)[-1] == "and 260 rarer"


def test_panels_with_one_colour_name_share_colours():
    views = View(POINTS, list("abcc"), color_name="kind"), View(POINTS, list("cccc"), color_name="kind")
    left, right = plot.figure(*views).axes
    assert colors_at(left, POINTS)[2] == colors_at(right, POINTS)[0] == legend_of(right)["c"]


def test_axes_are_equal_and_bare():
    _, ax = plt.subplots(figsize=(8, 3))
    plot.scatter(torch.tensor(POINTS, requires_grad=True), ax=ax).canvas.draw()
    origin, corner = ax.transData.transform([[0, 0], [1, 1]])
    assert corner[0] - origin[0] == pytest.approx(corner[1] - origin[1])
    assert len(ax.get_xticks()) == len(ax.get_yticks()) == 0


def test_new_rows_lie_on_a_grey_reference_and_novel_ones_are_ringed():
    (ax,) = plot.scatter(POINTS[:2], reference=POINTS, novelty=[0.99, 0.995]).axes
    assert colors_at(ax, POINTS) == [colors.PLAIN] * 2 + [colors.REFERENCE] * 2
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), POINTS[1:2])
    assert list(legend_of(ax)) == ["reference", "novel (1)"]


@pytest.mark.parametrize("n", [20_000, 1_000_000])
def test_large_maps_keep_their_places_and_no_class_hides_another(n):
    points = np.random.default_rng(0).uniform(0, 1, (n, 2))
    label = np.arange(n) * 3 // n  # sorted: 0 and 1 overlap, 2 lies above and to the right
    points[label == 2] += 1
    (ax,) = plot.scatter(points, label, size=6).axes
    legend, probes = legend_of(ax), np.random.default_rng(1).uniform(0.1, 0.9, (400, 2))
    assert set(colors_at(ax, probes + np.array([1, 0]))) == {"#ffffff"}
    assert colors_at(ax, probes + 1).count(legend["2"]) > 350
    mixed = colors_at(ax, probes)
    assert 0.6 < mixed.count(legend["0"]) / mixed.count(legend["1"]) < 1.6


def test_trails_join_each_units_readings_in_order_of_time():
    points = np.array([[2, 0], [0, 5], [0, 0], [1, 0], [1, 5]])
    (ax,) = plot.trails(points, ids=["7", "007", "7", "7", "007"], times=["10", "1", "1", "2", "10"]).axes
    lines, _, dots = ax.collections
    segments = sorted(segment.tolist() for segment in lines.get_segments())
    assert segments == [[[0, 0], [1, 0]], [[0, 5], [1, 5]], [[1, 0], [2, 0]]]
    assert sorted(dots.get_offsets().tolist()) == [[1, 5], [2, 0]]


def test_frames_take_colours_per_unit_or_per_reading():
    frames = np.stack([POINTS, POINTS + 1])
    for color in (list("abab"), [list("bbbb"), list("abab")], np.array([list("bbbb"), list("abab")])):
        (ax,) = plot.trails(frames, color, ids=[4, 3, 2, 1]).axes
        assert colors_at(ax, frames[1]) == [legend_of(ax)[label] for label in "abab"]


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_every_dimension_and_odd_map_is_drawn(dimensions, tmp_path):
    points = np.random.default_rng(0).normal(size=(30, dimensions))
    gaps = np.where(np.arange(30)[:, None] < 2, np.nan, points)
    views = (
        View(gaps, reference=points),
        View(points[:0], []),
        View(points * 0 + 1e9),
        View([points, points + 1]),
    )
    notes = [text.get_text() for text in plot.figure(*views).axes[0].texts]
    assert "Rows without coordinates, not drawn: 2." in notes[0]
    assert plot.page(*views).html.count("<figure>") == 4
    plot.save(tmp_path / "map.pdf", *views)
    assert (tmp_path / "map.pdf").read_bytes().startswith(b"%PDF")


def test_users_text_stays_text(tmp_path):
    view = View(np.eye(6, 2), [*AWKWARD, "a\x01b"], color_name="$n$", title="$t$", caption="$c$")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plot.save(
            tmp_path / "map.svg", view, View(POINTS, [0.1, 0.2, 0.3, 0.4], color_name="$b$"), title="$s$"
        )
    texts = {node.text for node in ElementTree.parse(tmp_path / "map.svg").iterfind(".//{*}text")}
    assert {*AWKWARD, "a b", "$n$", "$t$", "$c$", "$b$", "$s$"} <= texts


def test_curves():
    np.testing.assert_array_equal(plot.loss([3, 2], [5, 9]).axes[0].lines[0].get_xydata(), [[5, 3], [9, 2]])
    descent = plot.Descent()
    descent.steps, descent.kl = [5, 9], [3, 2]
    np.testing.assert_array_equal(plot.loss(descent).axes[0].lines[0].get_xydata(), [[5, 3], [9, 2]])
    with pytest.raises(ValueError, match="trained ParametricTSNE"):
        plot.loss(object())
    imitation, kl = plot.loss(SimpleNamespace(history_={"map": [9.0, 8.0], "kl": [2.0]})).axes
    assert (imitation.get_ylabel(), kl.lines[0].get_xydata().tolist()) == ("map loss", [[3, 2]])
    points = [
        SimpleNamespace(stability=s, movement=m, preservation=p) for s, m, p in [(1, 0.1, 0.5), (0, 0.4, 0.6)]
    ]
    (ax,) = plot.sweep(points).axes
    assert ax.lines[0].get_xydata().tolist() == [[0.4, 0.6], [0.1, 0.5]]
    assert colors_at(ax, [[0.4, 0.6], [0.1, 0.5]]) == [legend_of(ax)[name] for name in ("λ = 0", "λ = 1")]


@pytest.mark.parametrize(
    ("name", "view", "message"),
    [
        ("map.docx", View(POINTS), "end the name in"),
        ("map.png", View(np.zeros((4, 5))), "1 to 3 columns"),
        ("map.png", View(POINTS, [1, 2]), "color has 2 entries for 4 rows"),
        ("map.png", View(POINTS, "red"), "one value per row"),
        ("map.png", View(POINTS, list("abcd"), categorical=False), "needs numbers"),
        ("map.png", View(POINTS, reference=np.zeros((4, 3))), "3 dimensions"),
        ("map.png", View(POINTS, list("abcd"), palette="no such map"), "palette must be"),
        ("map.png", View(POINTS, [0.5] * 4, palette={0.5: "red"}, categorical=False), "colour scale takes"),
        ("map.png", View(POINTS, novelty=list("abcd")), "novelty must be numbers"),
        ("map.html", View(POINTS, features=np.zeros((3, 9))), "features has 3 entries"),
        ("map.html", View(POINTS, neighbors=[[4]] * 4), "positions below 4"),
        ("map.html", View([POINTS, POINTS], changes={"row": [8]}), "positions from 0 to 7"),
        ("map.html", View(POINTS, hover={"a": [1]}), "hover has 1 entries"),
        ("map.html", View(POINTS, images=np.zeros((4, 10))), "images must be"),
        ("map.html", View(POINTS, images=np.zeros((3, 9))), "images has 3 entries"),
    ],
)
def test_bad_input_is_named_and_leaves_the_old_file(name, view, message, tmp_path):
    (tmp_path / name).write_text("old")
    with pytest.raises(ValueError, match=message):
        plot.save(tmp_path / name, view)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_too_many_points_for_a_page_are_refused(monkeypatch):
    monkeypatch.setattr("embedkit.plot.pages.page._MOST_POINTS", 7)
    with pytest.raises(ValueError, match="holds 7 points"):
        plot.page(POINTS, POINTS)


def test_a_missing_library_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly", None)
    with pytest.raises(ImportError, match=r'plotly is not installed.*pip install "\.\[plot\]"'):
        plot.check_target("map.html")
    assert require("json", "plot").dumps(1) == "1"


def test_importing_the_package_loads_no_heavy_library():
    code = (
        "import sys; from embedkit import plot; view = plot.View([[0, 0]], features=[[1.0]]); plot.save;"
        "print({'torch', 'matplotlib', 'plotly', 'pandas'} & set(sys.modules));"
        "plot.page(view); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["set()", "False"]


def blobs(labels, size=20):
    kind = np.repeat(np.arange(len(labels)), size)
    noise = np.random.default_rng(0).normal(0, 0.3, (len(kind), 2))
    return np.c_[10 * kind, 10 * (kind % 2)] + noise, np.array(labels, object)[kind]


@pytest.mark.parametrize(
    ("palette", "wanted"),
    [
        ({"b": "red", "absent": "blue"}, {"b": "#ff0000"}),
        (["#1f77b4", (0, 1, 0)], {"a": "#1f77b4", "b": "#00ff00"}),
        ("Set1", {"a": "#e41a1c", "b": "#377eb8", "c": "#4daf4a"}),
        ("gray", {"a": "#000000", "c": "#ffffff"}),
    ],
)
def test_a_palette_gives_its_colours_and_other_classes_get_their_own(palette, wanted):
    (ax,) = plot.scatter(POINTS, list("abca"), palette=palette).axes
    legend = legend_of(ax)
    assert wanted.items() <= legend.items()
    assert len(set(legend.values())) == 3
    assert colors_at(ax, POINTS) == [legend[label] for label in "abca"]


def test_a_palette_sets_a_scale():
    (ax,) = plot.scatter(POINTS, [0.5, 2.5, 0.5, 2.5], palette=["red", "blue"]).axes
    assert colors_at(ax, POINTS) == ["#ff0000", "#0000ff"] * 2


def test_one_colour_means_one_class_in_a_figure():
    columns = {"kind": list("abab"), "site": list("xyxb"), "digit": [0, 1, 0, 1], "cluster": [0, 1, 1, 0]}
    views = [View(POINTS, values, color_name=name) for name, values in columns.items()]
    *axes, plain = plot.figure(*views, POINTS).axes
    kind, site, digit, cluster = map(legend_of, axes)
    assert kind["b"] == site.pop("b")
    used = [*kind.values(), *site.values(), *digit.values(), *cluster.values(), colors_at(plain, POINTS)[0]]
    assert len(set(used)) == len(used)


def test_blank_labels_are_missing_and_many_dates_in_text_are_a_scale():
    assert list(legend_of(plot.scatter(POINTS, ["a", "", "  ", None]).axes[0])) == ["a", "(missing)"]
    days = [f"{day:%Y-%m-%d} 08:00+02:00" for day in pd.date_range("2024-01-01", periods=60)]
    (ax,) = plot.scatter(np.eye(61, 2), [*days[::-1], ""]).axes
    assert [text.get_text() for text in ax.child_axes[0].get_yticklabels()] == [days[0], days[-1]]
    assert list(legend_of(ax)) == ["(missing)"]


def test_clusters_are_named_where_they_lie_and_mixed_classes_are_not():
    points, label = blobs(["left", "$middle$", "right"])
    names = {text.get_text(): text.get_position() for text in plot.scatter(points, label).axes[0].texts}
    assert set(names) == set(label)
    for name, place in names.items():
        assert np.linalg.norm(points[label == name].mean(axis=0) - place) < 1.5
    assert not plot.scatter(points, np.arange(60) % 2).axes[0].texts
    assert not plot.scatter(points, label, names=False).axes[0].texts
    assert len(plot.scatter(points, np.arange(60) / 7, names=label).axes[0].texts) == 3


def test_new_groups_and_the_references_clusters_are_named():
    points, label = blobs(["a", "b", ""])
    reference = View(points[:40], label[:40])
    (ax,) = plot.scatter(points[30:], label[30:], group=[-1] * 10 + [0] * 20, reference=reference).axes
    assert {text.get_text() for text in ax.texts} == {"a", "b", "new group 0"}
    assert list(legend_of(ax)) == ["b", "new group 0", "reference"]


def test_a_crowd_of_novel_rows_keeps_its_colour_inside_one_outline():
    crowd = np.random.default_rng(0).uniform(0, 1, (3000, 2))
    (ax,) = plot.scatter(crowd, reference=10 * POINTS / 4, novelty=np.ones(3000)).axes
    assert set(colors_at(ax, 0.2 + 0.6 * crowd[:200])) == {colors.PLAIN}
    outwards = colors_at(ax, np.c_[np.linspace(1, 2.5, 100), np.full(100, 0.5)])
    assert min(int(color[1:3], 16) + int(color[5:], 16) for color in outwards) < 200


@pytest.mark.parametrize("direction", [1, -1])
def test_arrows_point_the_way_of_time(direction):
    x = np.linspace(0, 10, 30)
    _, arrows, _ = plot.trails(np.c_[x, x / 2], times=direction * np.arange(30)).axes[0].collections
    triangles = np.array([path.vertices[:3] for path in arrows.get_paths()])
    pointing = triangles[:, 0] - triangles[:, 1:].mean(axis=1)
    assert len(pointing) > 5
    np.testing.assert_allclose(np.sign(pointing), direction)


def test_states_are_named_on_the_map_and_follow_each_unit_along_time():
    points, state = blobs([0, 1], size=6)
    ids, times = ["m10"] * 6 + ["m2"] * 3 + ["m10"] * 3, [0, 1, 2, 3, 4, 5, 0, 1, 2, 10, 11, 12]
    ax, strip = plot.trails(points, ids=ids, times=times, states=state).axes
    assert {text.get_text() for text in ax.texts} == {"state 0", "state 1"}
    first, second = legend_of(ax)["0"], legend_of(ax)["1"]
    alone = plot.timeline(state, ids=ids, times=times).axes[0]
    for axes in (strip, alone):
        assert [text.get_text() for text in axes.get_yticklabels()] == ["m2", "m10"]
        probes = [[1, 0], [6, 0], [1, 1], [9.5, 1], [10.5, 1]]
        assert colors_at(axes, probes) == [second, "#ffffff", first, first, second]


def test_a_timeline_of_many_units_is_sorted_by_when_they_switch():
    switch = np.random.default_rng(0).permutation(50) + 1
    (ax,) = plot.timeline((np.arange(60)[:, None] >= switch).astype(int)).axes
    early, late = legend_of(ax).values()
    assert colors_at(ax, [[25.5, row] for row in (2, 10, 20, 30, 40, 47)]) == [late] * 3 + [early] * 3


def test_a_figure_of_many_units_has_a_timeline_of_those_that_switch():
    states = np.zeros((3, 50), int)
    states[1:, 17] = states[2:, 4] = 1
    _, strip = plot.trails(np.random.default_rng(0).normal(size=(3, 50, 2)), states=states).axes
    assert [text.get_text() for text in strip.get_yticklabels()] == ["17", "4"]
    assert "2 of 50 units" in strip.get_title("left")


def test_times_keep_their_zone():
    times = pd.date_range("2024-06-01 09:00", periods=2, freq="h", tz="America/St_Johns")
    (bar,) = plot.trails([POINTS, POINTS + 1], times=times).axes[0].child_axes
    assert bar.get_yticklabels()[0].get_text() == "2024-06-01 09:00:00 -02:30"
