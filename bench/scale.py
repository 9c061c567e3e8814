"""What pruning saves, and what many trials cost."""

from pathlib import Path

from bench.measuring import ROOT, Figures, Finished, figures_from, run


def pruning(folder: Path) -> Figures:
    shipped = ROOT / "configs/sweep.toml"
    unpruned = folder / "unpruned.toml"
    unpruned.write_text("".join(line for line in shipped.read_text().splitlines(True) if not line.startswith("asha")))
    pruned, whole = run(shipped, folder / "pruned"), run(unpruned, folder / "whole")

    def best(sweep: Finished) -> float:
        return float(max(event["best"]["value"] for event in sweep.events("trial_ended")))

    def steps(sweep: Finished) -> int:
        return sum(event["step"] for event in sweep.events("trial_ended"))

    return {
        "best accuracy, unpruned": best(whole),
        "best accuracy, pruned": best(pruned),
        "steps, as a share of the unpruned sweep's": steps(pruned) / steps(whole),
    }


def many_trials(_: Path) -> Figures:
    few, many = (figures_from("bench-trials", trials, 256) for trials in (1000, 10_000))
    return {
        "1,000 trials on 256 slots, ms a trial": few["ms_per_trial"],
        "10,000 trials on 256 slots, ms a trial": many["ms_per_trial"],
        "10,000 trials, peak memory with the files and the workers, MB": many["megabytes"],
    }
