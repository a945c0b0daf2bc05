"""What an instance is created with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fleet.text.redaction import SHORTEST_SECRET


@dataclass(frozen=True)
class LaunchSpec:
    label: str
    disk_gb: int
    image: str = ""
    template_hash: str = ""
    registry_login: str = field(default="", repr=False)
    launch_type: str = "ssh"  # or "ssh_direct", or "args"
    ports: tuple[str, ...] = ()  # "8000", "9000/udp"
    start_script: str = field(default="", repr=False)
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    bid: float | None = None  # dollars an hour for all of the GPUs, without the disk; None rents on demand

    def body(self) -> dict[str, Any]:
        """Without a bid it has no `price` at all: to vast.ai, a null price can mean whatever bid wins."""
        optional = {
            "image": self.image,
            "template_hash_id": self.template_hash,
            "image_login": self.registry_login,
            **self._start(),
        }
        return {
            "client_id": "me",
            "label": self.label,
            "disk": self.disk_gb,
            "env": {**self.environment, **{_port_flag(port): "1" for port in self.ports}},
            "cancel_unavail": True,  # or a bid that is too low would leave a stopped instance, whose disk bills
            **({} if self.bid is None else {"price": self.bid}),
            **{name: value for name, value in optional.items() if value},
        }

    def secrets(self) -> list[str]:
        """What a refusal might quote back."""
        texts = (*self.environment.values(), *self.registry_login.split(), *self.start_script.splitlines())
        return [text for text in texts if len(text) >= SHORTEST_SECRET and text != self.label]

    def _start(self) -> dict[str, Any]:
        if self.launch_type == "args" and self.start_script:
            # In this mode `onstart` names the entry point.
            return {"runtype": "args", "onstart": "sh", "args": ["-c", self.start_script]}
        if self.template_hash and self.launch_type == "ssh" and not self.start_script:
            return {}  # Nothing was chosen, so the template's own way of starting stands.
        return {"runtype": self.launch_type, "onstart": self.start_script}


def _port_flag(port: str) -> str:
    number, _, protocol = port.partition("/")
    return f"-p {number}:{number}" + ("/udp" if protocol == "udp" else "")
