"""What a Curio prover can do with a host."""

from fleet.core.values.market import Host


def gpus_with_ram(host: Host, ram_gb_per_proof: float) -> int:
    """Left alone, Curio starts a proof on every GPU, and the container is killed when they outgrow its RAM."""
    if ram_gb_per_proof <= 0 or host.cpu_ram_gb <= 0:
        return max(host.num_gpus, 1)
    return max(min(host.num_gpus, int(host.cpu_ram_gb / ram_gb_per_proof)), 1)


def environment(host: Host, ram_gb_per_proof: float) -> dict[str, str]:
    """Holds Curio to that many proofs at once. Other programs ignore it."""
    gpus = gpus_with_ram(host, ram_gb_per_proof)
    if gpus < host.num_gpus:
        return {"HARMONY_OVERRIDE_GPUS": str(gpus)}
    return {}
