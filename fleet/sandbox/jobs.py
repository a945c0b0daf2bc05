"""How a simulated job uses its GPU. All of it is assumed: nothing here was measured on a GPU."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class JobShape:
    gpu_share: float = 1.0  # of its time, for which it has the GPU to itself
    vram_gb: float = 0.0
    sharing_loss: float = 0.04  # how much longer it takes for each other job on its GPU

    @property
    def description(self) -> str:
        memory = ""
        if self.vram_gb:
            memory = f", and to need {self.vram_gb:g} GB of its memory"
        return (
            f"A job is assumed to hold the GPU for {100 * self.gpu_share:g}% of its time{memory}. "
            f"It takes {100 * self.sharing_loss:g}% longer for each other job on that GPU."
        )

    def slowdown(self, jobs: int) -> float:
        """How many times its own length a job takes, with that many on its GPU."""
        return max(jobs * self.gpu_share, 1.0) * (1 + self.sharing_loss * (jobs - 1))

    def gain(self, jobs: int) -> float:
        """A GPU's speed with that many jobs at once, over its speed with one."""
        return jobs / self.slowdown(jobs)

    def gpu_use(self, jobs: int) -> float:
        return min(jobs * self.gpu_share, 1.0)

    def fits(self, jobs: int, gpu_ram_gb: float) -> bool:
        return jobs * self.vram_gb <= gpu_ram_gb
