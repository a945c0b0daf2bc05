# What every preset does on a rented host. The preset's own part follows it, and defines `work`.
set -fu
FLEET_STATE=$(mktemp -d)
export FLEET_STATE PYTHONPATH="$FLEET_STATE${PYTHONPATH:+:$PYTHONPATH}"

main() {
    sh -c "${SETUP_COMMAND:-true}" || exit
    FLEET_SLOTS=${GPU_COUNT:-$(nvidia-smi -L | grep -c ^GPU)} || FLEET_SLOTS=1
    for FLEET_SLOT in $(seq 0 $((FLEET_SLOTS - 1))); do
        export FLEET_SLOT FLEET_SLOTS CUDA_VISIBLE_DEVICES=$FLEET_SLOT FLEET_PROCESS_NAME=$FLEET_WORKER_NAME.gpu$FLEET_SLOT
        while :; do
            (work)
            echo "The worker of GPU $FLEET_SLOT exited with status $?."
            sleep "${RESTART_SECONDS:-10}"
        done &
    done
    wait
}
