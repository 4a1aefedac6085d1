#!/usr/bin/env bash
# From a workspace on a shared disk, with infosweep's environment active: `sbatch slurm.sh`. Not run under SLURM.
# The nodes need an NVIDIA driver of 580 or later. Submit it again after a time limit: finished runs are kept.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
set -euo pipefail

# Other users share the network, so the cluster takes a token.
RAY_AUTH_TOKEN=$(python -c "import secrets; print(secrets.token_hex(32))")
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# This script runs on the first node. Ray is told the cores, as it would count all of a shared node's.
head=$SLURMD_NODENAME
port=$((20000 + SLURM_JOB_ID % 10000))
address=$head:$port
node=(--num-cpus="$SLURM_CPUS_PER_TASK" --block)
step=(srun --overlap --cpus-per-task="$SLURM_CPUS_PER_TASK")

"${step[@]}" --nodes=1 --ntasks=1 --nodelist="$head" \
    ray start --head --port="$port" --include-dashboard=false --temp-dir="/tmp/ray-$SLURM_JOB_ID" "${node[@]}" &
timeout 300 bash -c "until ray status --address=$address >/dev/null 2>&1; do sleep 2; done"
others=$((SLURM_JOB_NUM_NODES - 1))
if ((others)); then
    "${step[@]}" --nodes="$others" --ntasks="$others" --exclude="$head" ray start --address="$address" "${node[@]}" &
fi

# Packs are cut for the nodes that are there when a stage starts.
timeout 300 python - "$address" "$SLURM_JOB_NUM_NODES" <<'WAIT'
import sys, time, ray
ray.init(sys.argv[1])
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
WAIT
INFOSWEEP_CLUSTER=$address dvc repro
