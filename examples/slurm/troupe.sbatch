#!/bin/bash
# sbatch troupe.sbatch CONFIG [more arguments of troupe run]
#
# The coordinator runs in this script, and one node on each machine of the allocation. After a requeue the same script
# continues the same run. The run directory has to be somewhere that every machine can read, for the join file alone.
#SBATCH --job-name=troupe
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
# --exclusive alone gives a step no GPUs, and only the default memory. Make this the number that a machine has.
#SBATCH --gpus-per-node=1
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

run=${TROUPE_RUN_DIR:-runs/slurm-$SLURM_JOB_ID}

# A requeued job goes on with the code that it began with, whatever has been edited since.
edits=--as-it-was
for word; do [ "$word" != --accept-changes ] || edits=$word; done

# Ours come first, since the arguments may end with `--` and a script's own.
troupe run --dir "$run" --listen 0.0.0.0:0 --slots 0 "$edits" "$@" &
coordinator=$!

# Slurm sends USR1 two minutes before the time limit, and TERM when it preempts, requeues or cancels the job.
out_of_time=
# A job that reaches its limit is not requeued, so a save that takes too long is given up for the last checkpoint.
longest_save=${TROUPE_SAVE_SECS:-90}
give_up_saving() {
  sleep "$longest_save"
  echo "warning: the save took over $longest_save s, and is given up; raise TROUPE_SAVE_SECS and the time in --signal" >&2
  kill -KILL $coordinator
}
trap 'out_of_time=yes; kill -TERM $coordinator 2>/dev/null; give_up_saving & watchdog=$!' USR1
trap 'kill -TERM $coordinator 2>/dev/null' TERM

# srun answers TERM by killing its tasks, even where TERM is ignored, and some clusters send TERM to all of a script's
# children. So srun only starts the nodes. Once each has spoken, srun is killed, together with the helper that would
# end the step for it. The nodes stay in the job, and Slurm signals and ends them itself.
start_nodes() {
  local node='echo; exec troupe node "$0" --name "$SLURMD_NODENAME" --dir "${TMPDIR:-/tmp}/troupe-$UID" --patience 600'
  local log='"slurm-$SLURM_JOB_ID-$SLURMD_NODENAME.out"'
  exec 3< <(exec setsid srun --input=none --unbuffered bash -c "$node &>>$log" "$run/join.toml")
  local srun=$! started
  started=$(head -n "$SLURM_JOB_NUM_NODES" <&3 | wc -l)
  kill -KILL -- -$srun
  [ "$started" -eq "$SLURM_JOB_NUM_NODES" ]
}

# A join file from before a requeue will do: nodes read it again until its address answers.
while [ ! -e "$run/join.toml" ] && kill -0 $coordinator 2>/dev/null; do sleep 0.2; done
if kill -0 $coordinator 2>/dev/null; then start_nodes || kill -TERM $coordinator; fi

# A trapped signal ends `wait` early, so wait again until the coordinator has saved and gone.
while kill -0 $coordinator 2>/dev/null; do wait $coordinator; done
wait $coordinator
status=$?

if [ -n "$out_of_time" ]; then
  kill "$watchdog" 2>/dev/null
  if [ $status -eq 143 ] || [ $status -eq 137 ]; then scontrol requeue "$SLURM_JOB_ID"; fi
fi
exit $status
