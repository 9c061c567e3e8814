"""`troupe selftest` on the simulated device. test_wheel.py has it on the CPU, and test_slurm.py across nodes."""

import json

from test_simulated_gpu import on_gpus


def report_of(scripts, *options, status=0):
    done = scripts.troupe("selftest", "--json", "--preload=simulated_gpu", *options, status=status)
    report = json.loads(done.stdout)
    assert report["passed"] == (status == 0)
    return report, {row["name"]: row["outcome"] for row in report["rows"]}


def test_the_rows_of_a_gpu_pass(scripts):
    on_gpus(scripts, 2).environment["CUDA_VISIBLE_DEVICES"] = "0,1"
    report, rows = report_of(scripts)
    assert (report["gpus"], report["versions"]["device"]) == (2, "Simulated GPU")
    assert [*rows.values()] == ["passed"] * 8 + ["measured"] * 3, report["rows"]


def test_it_fails_where_copies_are_not_waited_for(scripts):
    broken = "from troupe._devices import accelerator\naccelerator.synchronize = lambda device: None\n"
    on_gpus(scripts, 2).write(broken, "broken.py", imports="").environment["CUDA_VISIBLE_DEVICES"] = "0,1"
    scripts.environment["PYTHONPATH"] += f":{scripts.source}"
    _, rows = report_of(scripts, "--preload=broken", "--only=replicas", status=1)
    assert rows["same bytes, DDP"] == "failed"
