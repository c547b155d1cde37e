import pytest

from embedkit.core import memory


@pytest.mark.parametrize(
    ("memberships", "limits"),
    [
        (
            "0::/jobs/7/step",
            {"jobs/7/step/memory.max": "max", "jobs/7/memory.max": 5000, "jobs/memory.max": 9000},
        ),
        ("0::/", {"memory.max": 5000}),
        ("5:cpu,cpuacct:/a\n4:memory:/a", {"memory/a/memory.limit_in_bytes": 5000}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": 5000}),
    ],
    ids=["nested v2", "container v2", "v1", "container v1"],
)
def test_the_tightest_control_group_sets_the_limit(memberships, limits, tmp_path, monkeypatch):
    for name, text in {"cgroup": memberships, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert min(memory._cgroup_limits()) == 5000
