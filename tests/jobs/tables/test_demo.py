import trailhouse


def test_demo_detects_next_day_changes_with_each_kind(tmp_path):
    demo = trailhouse.demo(tmp_path)
    counts_by_job = {
        load.job: (load.counts.inserted, load.counts.updated, load.counts.deleted) for load in demo.next_day_run.loads
    }
    assert (counts_by_job["classes"], counts_by_job["programs"], min(counts_by_job["enrolments"][1:]) > 0) == (
        (0, 3, 1),
        (1, 1, 1),
        True,
    )
    grade_change = list(demo.project.history("enrolments", *demo.enrollment_key))[-1]
    assert (grade_change["changed_by"], grade_change["old_value"], grade_change["new_value"]) == ("FACULTY01", " ", "B")
    assert demo.project.verify().equal
    assert trailhouse.demo(tmp_path).run.counts.rows_loaded == 0
