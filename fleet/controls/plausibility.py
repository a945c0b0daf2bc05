"""Values that Policy can hold, but that a person has probably put in the wrong box or the wrong unit."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

from fleet.models import Policy
from fleet.text import numbers
from fleet.workers import flaws

WEB_SITES = ("hub.docker.com", "github.com", "gitlab.com", "huggingface.co", "cloud.vast.ai", "catalog.ngc.nvidia.com")
FILE_ENDINGS = (".git", ".tar", ".tar.gz", ".tgz", ".zip", ".sif", "dockerfile")
IMAGE_EXAMPLE = "An image is named like registry.example.com/speech:1.4."
IN_GB = "It is in gigabytes, not megabytes."
GPU_MEMORY = "It is in gigabytes, and an RTX 4090 has 24. To ask for a model, name it under GPU models."
GENERATION = "A T4 has 7.5, an RTX 4090 has 8.9 and an RTX 5090 has 12. It isn't the CUDA version."
IN_MINUTES = "It is in minutes, not seconds."


@dataclass(frozen=True)
class Usual:
    low: float
    high: float
    hint: str


# Wider than anything on the market, so that only a slip is questioned. Zero, which asks for nothing, never is.
USUAL = {
    "min_vram_gb": Usual(0, 300, GPU_MEMORY),
    "vram_per_worker_gb": Usual(0, 300, GPU_MEMORY),
    "min_ram_gb": Usual(0, 2000, IN_GB),
    "disk_gb": Usual(0, 4000, f"{IN_GB} All of it is billed."),
    "download_gb": Usual(0, 2000, IN_GB),
    "min_cpu_cores": Usual(0, 256, "It counts the CPU's cores, not the GPU's."),
    "min_download_mbps": Usual(0, 25_000, "It is in megabits a second, and a fast host has 1000."),
    "min_cuda": Usual(10, 15, "It is a CUDA version, like 12.4, and not the GPU's generation."),
    "min_compute_capability": Usual(3, 12.1, GENERATION),
    "max_compute_capability": Usual(3, 13, GENERATION),
    "min_reliability": Usual(0, 0.999, "Hardly any host scores that, and 0.98 is already strict."),
    "expected_jobs_per_hour": Usual(0.04, 500_000, "It is how many jobs one GPU finishes in an hour."),
    "provisioning_minutes": Usual(0, 119, IN_MINUTES),
    "warmup_minutes": Usual(0, 239, IN_MINUTES),
    "max_offer_usd_per_hour": Usual(0.02, 1e12, "It is the dollars an hour for a whole instance, not for one job."),
}


def doubts(policy: Policy) -> dict[str, str]:
    """A question for each such field. None quotes a secret."""
    return dict([*_numbers(policy), *_image(policy.image), *_others(policy)])


def _numbers(policy: Policy) -> Iterator[tuple[str, str]]:
    for name, usual in USUAL.items():
        value = getattr(policy, name)
        if value and not usual.low <= float(value) <= usual.high:
            title = Policy._meta.get_field(name).verbose_name  # type: ignore[union-attr]
            yield name, f"Is the {title} really {numbers.written(value)}? {usual.hint}"


def _image(image: str) -> Iterator[tuple[str, str]]:
    first, slash, _ = image.partition("/")
    repository = re.split(r"[:@]", image.rpartition("/")[2])[0]
    if "://" in image or first.lower() in WEB_SITES or first.lower().startswith("www."):
        yield "image", f"Is the image really a web address? {_name_behind(image)}"
    elif image.lower().endswith(FILE_ENDINGS) or image.startswith(("/", ".", "~")):
        yield "image", f"Is the image really a file? Hosts pull it from a registry. {IMAGE_EXAMPLE}"
    elif repository != repository.lower():
        yield "image", "Does the image's name really have capitals? Docker allows them only in the tag."
    elif slash and _is_private_registry(first):
        yield "image", f"Is the image really on {first}? A rented host can't reach a private address."


def _name_behind(address: str) -> str:
    place = address.rpartition("://")[2]
    if place.startswith(("hub.docker.com/r/", "hub.docker.com/_/")):
        name = "/".join(urlsplit(f"//{place}").path.split("/")[2:4]).removesuffix("/tags").strip("/")
        return f"That page is about the image {name}. Write that name, with its tag."
    return f"Write what you would give to docker pull. {IMAGE_EXAMPLE}"


def _is_private_registry(first: str) -> bool:
    """A first part with neither a dot nor a port is a user of Docker Hub."""
    is_registry = first == "localhost" or "." in first or ":" in first
    return is_registry and flaws.is_private(first.partition(":")[0])


def _others(policy: Policy) -> Iterator[tuple[str, str]]:
    if "/" in policy.template_hash:
        yield "template_hash", "Is the template really an address or an image? Give only its hash, from vast.ai."
    if policy.registry_login and not policy.registry_login.startswith("-"):
        yield "registry_login", "Is the registry login complete? It is written -u USER -p TOKEN REGISTRY."
