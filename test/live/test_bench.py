import json

import pytest
from support import dspdh


@pytest.mark.slow
def test_the_benchmark_covers_every_interface_and_its_ratios_follow_from_its_times(tmp_path):
    assert dspdh("bench", "--sensors", "kinect1_qvga", "--frames", 24, "--json", tmp_path / "rows.json") == 0
    rows = {row["case"]: row for row in json.loads((tmp_path / "rows.json").read_text())}
    baseline, steady = rows["spdh-hrnet32, eager fp32"], rows["steady tracking"]
    assert steady["times_baseline"] == baseline["median_ms"] / steady["mean_ms"]
    assert (steady["found"], rows["empty room"]["found"]) == (1, 0) and {"network", "fit"} <= set(steady["stages"])
    assert rows["run --csv, compressed"]["per_second"] > 0 and rows["raw at 30 Hz, publish to pose"]["per_second"] > 0
    assert rows["60 Hz with self-filter and clearance"]["with_clearance"] > 0.5
