#!/usr/bin/env bash
# Trains one job on an allocation, with a coordinator and secrets of its own.
#
#   sbatch --nodes=4 --cpus-per-task=32 train.sbatch JOB.json FOLDER [FLAGS OF samesum train]
#   sbatch --nodes=2 --gpus-per-node=8 train.sbatch JOB.json FOLDER
#
# All nodes must see FOLDER. The result is FOLDER/run. Submitted or queued again, on any number of
# nodes, the job goes on from there. COORDINATOR_HOST picks one address of the first node.
#
#SBATCH --job-name=samesum
#SBATCH --ntasks-per-node=1
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
set -euo pipefail

fail() {
  echo "train.sbatch: $1" >&2
  exit "$2"
}

(($# >= 2)) || fail "usage: sbatch train.sbatch JOB.json FOLDER [FLAG...]" 2
job=$1 folder=$(realpath -m "$2")
run=$folder/run state=$folder/state secrets=$folder/secrets
# On all addresses by default, since a node's own name often means loopback to it.
host=${COORDINATOR_HOST:-$(hostname)} listen=${COORDINATOR_HOST:-0.0.0.0}:0

mkdir -p "$folder"
exec 9>"$folder/lock"
flock --nonblock 9 || fail "cannot lock $folder; is another job using it?" 2

steps_in() {
  if [[ -f $1/ledger.jsonl ]]; then wc -l <"$1/ledger.jsonl"; else echo 0; fi
}

# `train` copies the run out of the coordinator's state as it ends, unless it is killed.
collect_run() {
  local left
  for left in "$state"/*/; do
    if (($(steps_in "$left") > $(steps_in "$run"))); then
      rm -rf "$run"
      mv "$left" "$run"
    fi
  done
  rm -rf "$state"
}

# Waits for a process through any signals, and returns its status.
wait_for() {
  while kill -0 "$1" 2>/dev/null; do wait "$1" || true; done
  wait "$1"
}

stop() {
  [[ $1 ]] || return 0
  kill -TERM "$1" 2>/dev/null || true
  wait_for "$1" || true
}

coordinator='' workers='' train='' out_of_time=''
finish() {
  # A signal to srun kills its tasks, so they are first asked to leave.
  if [[ $workers ]] && scancel --quiet --signal=TERM "$SLURM_JOB_ID"; then
    timeout 10 tail --pid="$workers" --sleep-interval=0.1 --follow /dev/null || true
  fi
  stop "$workers"
  stop "$coordinator"
  collect_run
  rm -rf "$secrets" "$folder/coordinator.json"
}
# shellcheck disable=SC2317 # The traps call it.
interrupt() {
  [[ $train ]] || fail "stopped before it could start; is --time well above two minutes?" 3
  kill -TERM "$train" 2>/dev/null || true
}
trap finish EXIT
trap 'out_of_time=1; interrupt' USR1
trap interrupt TERM

collect_run
steps_before=$(steps_in "$run")
rm -rf "$secrets"
samesum-secrets "$secrets" "$host"
export SAMESUM_TOKEN_FILE=$secrets/token
unset SAMESUM_TOKEN SAMESUM_TLS_CERT SAMESUM_TLS_KEY SAMESUM_CLIENT_CA

# Only this user has the token, so a job may read whatever the user can.
: >"$folder/coordinator.json"
samesum serve --listen "$listen" --http "$listen" --state "$state" --data-root / \
  --tls-cert "$secrets/tls.crt" --tls-key "$secrets/tls.key" --json >"$folder/coordinator.json" &
coordinator=$!
until [[ -s $folder/coordinator.json ]]; do
  kill -0 "$coordinator" 2>/dev/null || fail "the coordinator did not start" 3
  sleep 0.1
done
port_of() { sed -E 's/.*"'"$1"'": *"[^"]*:([0-9]+)".*/\1/' "$folder/coordinator.json"; }
address=$host:$(port_of listen)
export SAMESUM_TLS_CA=$secrets/ca.crt
echo "coordinator at $address; dashboard at https://$host:$(port_of http)/; token in $secrets" >&2

cpus=${SLURM_CPUS_PER_TASK:-1}
worker_flags=(--threads "$cpus") train_flags=(--out "$run")
if ((${SLURM_GPUS_ON_NODE:-0} > 0)); then
  worker_flags=(--gpus all) train_flags+=(--device cuda)
fi
if [[ -f $run/job.json ]]; then train_flags+=(--resume); fi

# The others go on when a worker or its node is lost.
srun --cpus-per-task="$cpus" --no-kill --kill-on-bad-exit=0 --wait=0 \
  samesum worker --coordinator "$address" "${worker_flags[@]}" &
workers=$!
samesum train "$job" --coordinator "$address" "${train_flags[@]}" "${@:3}" &
train=$!

status=0
wait_for "$train" || status=$?
if [[ $out_of_time ]] && ((status == 128 + 15)); then
  trap - EXIT
  finish
  (($(steps_in "$run") > steps_before)) || fail "no step fitted into --time; not queueing again" 3
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
