"""A new key for the workers' SSH tunnel, and the settings of its two ends."""

import base64
import re
import subprocess
import tempfile
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fleet.errors import FleetError

HOST = r"[A-Za-z0-9_][\w.-]*|\[[0-9A-Fa-f:]+\]"
TARGET = re.compile(rf"(?P<user>\w[\w.-]*)@(?P<host>{HOST})(?::(?P<port>\d{{1,5}}))?", re.ASCII)
FORWARD = re.compile(rf"(?:(?P<local>\d{{1,5}}):)?(?P<host>{HOST}):(?P<port>\d{{1,5}})", re.ASCII)
PUBLIC_KEY = re.compile(r"\b(?:ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp\d+) AAAA[A-Za-z0-9+/]+=*")
# vast.ai may limit a variable's value to 256 characters.
KEY_PARTS = ("TUNNEL_KEY", "TUNNEL_KEY_2", "TUNNEL_KEY_3")
PART_CHARS = 250
# authorized_keys has no word for "nowhere". Only root may listen on this port, and nothing does.
NOWHERE = "127.0.0.1:1"
RELAY = "/usr/local/bin/relay.sh"


@dataclass(frozen=True)
class Target:
    user: str
    host: str
    port: int

    @classmethod
    def read(cls, text: str) -> "Target":
        found = TARGET.fullmatch(text.strip().removeprefix("ssh://"))
        if not found:
            raise FleetError(f"{text!r} is not an SSH server. Write USER@HOST or USER@HOST:PORT.")
        return cls(found["user"], found["host"].strip("[]"), _port(found["port"] or "22"))


@dataclass(frozen=True)
class Forward:
    local_port: int  # on the rented host
    destination: str  # HOST:PORT, as the SSH server reaches it

    @classmethod
    def read(cls, text: str) -> "Forward":
        found = FORWARD.fullmatch(text.strip())
        if not found:
            raise FleetError(f"{text!r} is not a forward. Write HOST:PORT or WORKERS_PORT:HOST:PORT.")
        return cls(_port(found["local"] or found["port"]), f"{found['host']}:{_port(found['port'])}")


@dataclass(frozen=True)
class Tunnel:
    authorized_key: str
    variables: dict[str, str]


def create(target: Target, forwards: Sequence[Forward], host_key: str) -> Tunnel:
    """With no forwards, the key starts Curio's relay instead. Nothing is stored."""
    if len({forward.local_port for forward in forwards}) < len(forwards):
        raise FleetError("Two forwards would use the same port on the worker. Write one as WORKERS_PORT:HOST:PORT.")
    private, public = _new_key()
    variables = {"TUNNEL_TARGET": f"{target.user}@{target.host}", "TUNNEL_PORT": str(target.port)}
    variables["TUNNEL_HOST_KEY"] = host_key
    variables.update(zip(KEY_PARTS, textwrap.wrap(base64.b64encode(private).decode(), PART_CHARS), strict=True))
    if forwards:
        variables["TUNNEL_FORWARDS"] = " ".join(f"{each.local_port}:{each.destination}" for each in forwards)
        opens = [f'permitopen="{each.destination}"' for each in forwards]
        limits = [*opens, f'permitlisten="{NOWHERE}"', 'command="/bin/false"']
    else:
        limits = [f'permitopen="{NOWHERE}"', f'command="{RELAY}"']
    return Tunnel(f"restrict,port-forwarding,{','.join(limits)} {public} fleetwarden", variables)


def host_key_in(file: Path) -> str:
    try:
        found = PUBLIC_KEY.search(file.read_text("utf-8", "replace"))
    except OSError as error:
        raise FleetError(f"{file} can't be read: {error.strerror}.") from None
    if not found:
        raise FleetError(f"{file} holds no public key. Its name should end with .pub.")
    return found[0]


def host_key_of(target: Target) -> str:
    found = PUBLIC_KEY.search(_run("ssh-keyscan", "-t", "ed25519", "-p", str(target.port), target.host))
    if not found:
        raise FleetError(
            f"No SSH server at {target.host}, port {target.port}, gave its ed25519 key. "
            "Check the address, or name a copy of the server's public key with --host-key."
        )
    return found[0]


def _new_key() -> tuple[bytes, str]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "key")
        _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", str(file))
        return file.read_bytes(), file.with_suffix(".pub").read_text("ascii").strip()


def _run(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout
    except FileNotFoundError:
        raise FleetError(f"This needs {command[0]}. Install OpenSSH's client.") from None


def _port(text: str) -> int:
    if not 0 < int(text) < 65_536:
        raise FleetError(f"{text} is not a port.")
    return int(text)
