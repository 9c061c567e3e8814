"""Run directories that no training made, in which every time and value is known."""

import contextlib
import fcntl
import json
import math

from harness import troupe

MIDNIGHT = 1_767_225_600  # The start of 2026, in UTC.
TRACEBACK = """Traceback (most recent call last):
  File "train.py", line 41, in <module>
    loss = model(x)
           ^^^^^^^^
torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"""


def falling(step):
    return 0.3 + 2 / (1 + step / 100)


class MadeUp:
    """A step takes a second, loading ten, and everything else no time. Events go to `self.trial`."""

    def __init__(self, directory, config=None, *, last_step=1000, trials=1, start=MIDNIGHT, code=""):
        self.directory, self.last_step, self.time = directory, last_step, start
        self.seq, self.trial, self.step, self.attempt = 0, 0, 0, 0
        self.loss, self.logged = falling, lambda step: {}
        directory.mkdir(parents=True)
        (directory / "config.toml").touch()
        self._start = {"format": 1, "trials": trials, "code": code, "code_copy": f"code/{code}" if code else ""}
        self.say("run_started", **self._start)
        sweep = {"sweep": {"max_trials": trials}} if trials > 1 else {}
        objective = {"objective": {"metric": "evaler.test/loss", "goal": "min"}}
        self.say("config_settled", config={**objective, **sweep, **(config or {})})
        if trials == 1:
            self.begin()

    def say(self, event, **fields):
        self.seq += 1
        of_trial = {} if event.startswith(("run_", "config_", "node_")) else {"trial": self.trial}
        with (self.directory / "events.jsonl").open("a") as journal:
            print(json.dumps({"seq": self.seq, "event": event, "time": self.time, **of_trial, **fields}), file=journal)
        return self

    def wait(self, seconds):
        self.time += seconds
        return self

    def status(self, state, text=None, job="trainer"):
        return self.say("job_status", job=job, state=state, text=text or state)

    def begin(self, trial=0, **params):
        self.trial, self.attempt = trial, 0
        return self.say("trial_started", params=params, last_step=self.last_step).restart(0).save()

    def restart(self, step, **more):
        self.step, self.attempt = step, self.attempt + 1
        self.say("job_started", job="trainer", attempt=self.attempt, node="local", step=step, **more)
        return self.status("loading").wait(10).status("training")

    def train(self, until, log_every=10):
        while self.step < until:
            self.step += log_every
            self.wait(log_every).say(
                "progress",
                step=self.step,
                loss=self.loss(self.step),
                learning_rate=0.0005 * (1 + math.cos(math.pi * self.step / self.last_step)),
                steps_per_sec=1,
                last_step=self.last_step,
                metrics=self.logged(self.step),
            )
        return self

    def save(self, stall=0, kind="scheduled"):
        return self.wait(stall).say("checkpoint_saved", step=self.step, kind=kind, stall_ms=1000 * stall)

    def score(self, **metrics):
        self.say("eval_started", job="evaler.test", step=self.step)
        return self.say(
            "eval_done", job="evaler.test", step=self.step, metrics=metrics or {"loss": self.loss(self.step)}
        )

    def reach(self, step, /, **metrics):
        return self.train(step).save().score(**metrics)

    def decode(self, rows, name="test", **metrics):
        self.write(f"decodes/{name}/step-{self.step:08}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        return self.say("decode_done", job=f"decoder.{name}", step=self.step, metrics=metrics)

    def write(self, name, text):
        """Appends to a file of the trial, and returns its length."""
        file = self.directory / "trials" / str(self.trial) / name
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a") as stream:
            stream.write(text)
        return file.stat().st_size

    def crash(self, reason="its process was killed by SIGKILL", job="trainer", printed=""):
        length = self.write(f"logs/{job}.log", printed)
        fate = {"action": "restarting it", "fate": "restarted"}
        return self.say(
            "job_lost", job=job, attempt=self.attempt, reason=reason, step=self.step, log_bytes=length, **fate
        )

    def roll_back(self, to, reason="the loss is nan"):
        self.say("rolled_back", from_step=self.step, to_step=to, next_batch=self.step, reason=reason)
        self.step = to
        return self

    def go_on(self, step):
        """The next command."""
        return self.say("run_started", resumed=True, **self._start).restart(step)

    def end_trial(self, outcome="completed", reason="", best=None):
        return self.say("trial_ended", outcome=outcome, step=self.step, reason=reason, best=best)

    def end_run(self, outcome="completed", reason="", **more):
        return self.say("run_ended", outcome=outcome, reason=reason, **more)

    def finish(self):
        return self.reach(self.last_step).end_trial().end_run(best_trial=0)

    @contextlib.contextmanager
    def live(self):
        with (self.directory / ".lock").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            yield self

    def json(self):
        return json.loads(troupe("status", self.directory, "--json").stdout)

    def text(self):
        return troupe("status", self.directory).stdout


def troubled_night(directory):
    """One of each incident, and one of them three times."""
    run = MadeUp(directory).reach(100)
    run.train(150).crash(TRACEBACK, printed="epoch 1\n 10%\r 50%\nbefore the crash\n").wait(5).restart(100)
    run.write("logs/trainer.log", "after the crash\n")
    run.reach(200).train(220).wait(600).crash("it hung: no progress for 10 min 0 s").restart(200)
    run.reach(300).train(340).roll_back(300).reach(400)
    for _ in range(3):
        run.train(410).crash().restart(400)
    differs = {"cause": "replay", "name": "the loss", "text": "made again, the step gave another loss"}
    run.say("not_exact", job="trainer", step=410, fix="keep the clock out of the step", **differs).reach(500)
    run.say("node_joined", node="big", labels=[], slots=1).say("node_lost", node="big", reason="it fell silent")
    run.train(530).save(kind="resume").end_run("interrupted").wait(3600).go_on(530)
    run.reach(600).train(620).wait(1800).go_on(600)
    run.say("checkpoint_damaged", step=600, reason="its checksum is wrong").restart(500)
    return run.reach(700).finish()


def sweep_of(directory, rates, trials=None, **options):
    """A higher rate gives a lower loss."""
    run = MadeUp(directory, last_step=200, trials=trials or len(rates), **options)
    for trial, rate in enumerate(rates):
        add_trial(run, trial, rate)
    return run


def add_trial(run, trial, rate):
    run.loss = lambda step: falling(step) - math.log10(rate)
    run.begin(trial, **{"optimizer.learning_rate": rate}).reach(100).reach(200)
    return run.end_trial(best={"step": 200, "value": run.loss(200)})
