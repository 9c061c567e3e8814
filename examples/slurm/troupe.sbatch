#!/bin/bash
# sbatch troupe.sbatch CONFIG [more arguments of troupe run]
#
# The coordinator runs in this script, and one node on each machine of the allocation. After a requeue the same script
# continues the same run. The run directory has to be somewhere that every machine can read, for the join file alone.
#SBATCH --job-name=troupe
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

run=${TROUPE_RUN_DIR:-runs/slurm-$SLURM_JOB_ID}

troupe run "$@" --dir "$run" --listen 0.0.0.0:0 --slots 0 &
coordinator=$!

# Slurm sends USR1 two minutes before the time limit, and TERM when it preempts or cancels the job.
out_of_time=
trap 'out_of_time=yes; kill -TERM $coordinator' USR1
trap 'kill -TERM $coordinator' TERM

# A join file from before a requeue will do: nodes read it again until its address answers.
while [ ! -e "$run/join.toml" ] && kill -0 $coordinator 2>/dev/null; do sleep 1; done
srun --kill-on-bad-exit=0 troupe node "$run/join.toml" --dir "${TMPDIR:-/tmp}/troupe-$USER" --patience 600 &
nodes=$!

# A trapped signal ends `wait` early, so wait again until the coordinator has saved and gone.
while kill -0 $coordinator 2>/dev/null; do wait $coordinator; done
wait $coordinator
status=$?
kill $nodes 2>/dev/null

if [ -n "$out_of_time" ] && [ $status -eq 143 ]; then scontrol requeue "$SLURM_JOB_ID"; fi
exit $status
