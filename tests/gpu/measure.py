"""measure.py FOLDER [--small]: what checkpoints, and an evaler on the same GPU, cost `large.py`."""

import json
import subprocess
import sys
from pathlib import Path

LOG_EVERY = 10
directory, options = Path(sys.argv[1]), sys.argv[2:]
script = Path(__file__).with_name("large.py")
interval_secs = 0.2 if options else 20

bare = subprocess.run([sys.executable, script, "--bare", *options], check=True, stdout=subprocess.PIPE, text=True)
parameters, step_secs = map(float, bare.stdout.split())
every = LOG_EVERY * max(1, round(interval_secs / step_secs / LOG_EVERY))
print(f"model: {parameters / 1e6:,.1f} million parameters, {1000 * step_secs:.1f} ms a step without troupe", flush=True)

# The same kernels and threads as in the bare loop.
keys = ["train.deterministic=false", "train.threads=1", f"train.log_every={LOG_EVERY}"]
keys += [f"train.max_steps={3 * every}", f"checkpoint.every_steps={every}"]
command = ["troupe", "run", script, f"--dir={directory}", *(f"--set={key}" for key in keys), "--", *options]
done = subprocess.run(command, capture_output=True, text=True)
assert done.returncode == 0, done.stdout + done.stderr

journal = [json.loads(line) for line in (directory / "events.jsonl").read_text().splitlines()]
troubles = [event for event in journal if event["event"] in ("job_lost", "rolled_back")]
assert not troubles, troubles
saved = [event for event in journal if event["event"] == "checkpoint_saved" and event["step"] > 0]
reached = {event["step"]: event["time"] for event in journal if event["event"] == "progress"}
size = sum(file["bytes"] for file in saved[-1]["files"])
writes = ", ".join(f"{event['time'] - reached[event['step']]:.1f}" for event in saved)
print(f"checkpoints: {size / 2**20:,.0f} MiB every {every} steps, on disk {writes} s after their steps")
print(f"checkpoint stall: {', '.join(format(event['stall_ms'], '.1f') for event in saved)} ms")
# Two whole rounds, each of which begins with a checkpoint and holds its evaluation.
share = 2 * every * step_secs / (reached[3 * every] - reached[every])
print(f"share of time spent training: {share:.1%}")
for event in journal:
    if event["event"] == "job_warned":
        print(f"warning: {event['text']}")
