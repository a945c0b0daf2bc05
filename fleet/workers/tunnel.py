"""A new key for the workers' SSH tunnel, and the settings of its two ends."""

import base64
import re
import socket
import subprocess
import tempfile
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from fleet import pools
from fleet.demand import urls
from fleet.errors import FleetError
from fleet.text import untrusted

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
VARIABLES = ("TUNNEL_TARGET", "TUNNEL_PORT", "TUNNEL_HOST_KEY", *KEY_PARTS, "TUNNEL_FORWARDS")
CONNECT_SECONDS = 5
SECONDS = 20
# This machine's own keys and settings would open what a worker can't.
AS_A_STRANGER = (
    *("-F/dev/null", "-oIdentitiesOnly=yes", "-oIdentityAgent=none", "-oBatchMode=yes"),
    *("-oHostKeyAlias=home", "-oStrictHostKeyChecking=yes"),
)


@dataclass(frozen=True)
class Target:
    user: str
    host: str
    port: int

    @classmethod
    def read(cls, text: str, port: str = "22") -> "Target":
        found = TARGET.fullmatch(text.strip().removeprefix("ssh://"))
        if not found:
            raise FleetError(f"{text!r} is not an SSH server. Write USER@HOST or USER@HOST:PORT.")
        return cls(found["user"], found["host"].strip("[]"), _port(found["port"] or port))


@dataclass(frozen=True)
class Forward:
    local_port: int  # on the rented host
    destination: str  # HOST:PORT, as the SSH server reaches it

    def __str__(self) -> str:
        return f"{self.local_port}:{self.destination}"

    @classmethod
    def read(cls, text: str) -> "Forward":
        found = FORWARD.fullmatch(text.strip())
        if not found:
            raise FleetError(f"{text!r} is not a forward. Write HOST:PORT or WORKERS_PORT:HOST:PORT.")
        return cls(_port(found["local"] or found["port"]), f"{found['host']}:{_port(found['port'])}")


class Unreachable(FleetError):
    pass


@dataclass(frozen=True)
class Tunnel:
    """With no forwards, its key starts Curio's relay instead."""

    target: Target
    forwards: Sequence[Forward]
    host_key: str
    key: bytes = field(repr=False)

    @classmethod
    def of(cls, variables: Mapping[str, str]) -> "Tunnel":
        """The one that workers with these variables would open. Raises FleetError."""
        try:
            key = base64.b64decode("".join(variables.get(name, "") for name in KEY_PARTS))
        except ValueError:
            raise FleetError("TUNNEL_KEY is not base64.") from None
        target = Target.read(variables.get("TUNNEL_TARGET", ""), port=variables.get("TUNNEL_PORT") or "22")
        forwards = [Forward.read(text) for text in variables.get("TUNNEL_FORWARDS", "").split()]
        return cls(target, forwards, variables.get("TUNNEL_HOST_KEY", ""), key)

    @property
    def variables(self) -> dict[str, str]:
        target = self.target
        variables = {"TUNNEL_TARGET": f"{target.user}@{target.host}", "TUNNEL_PORT": str(target.port)}
        variables["TUNNEL_HOST_KEY"] = self.host_key
        variables.update(zip(KEY_PARTS, textwrap.wrap(base64.b64encode(self.key).decode(), PART_CHARS), strict=True))
        if self.forwards:
            variables["TUNNEL_FORWARDS"] = " ".join(map(str, self.forwards))
        return variables

    @property
    def authorized_key(self) -> str:
        with self._key_file() as file:
            public = PUBLIC_KEY.search(_run("ssh-keygen", "-y", "-P", "", "-f", str(file)).stdout)
        if not public:
            raise FleetError("TUNNEL_KEY and its further parts hold no SSH key.")
        if self.forwards:
            opens = [f'permitopen="{each.destination}"' for each in self.forwards]
            limits = [*opens, f'permitlisten="{NOWHERE}"', 'command="/bin/false"']
        else:
            limits = [f'permitopen="{NOWHERE}"', f'command="{RELAY}"']
        return f"restrict,port-forwarding,{','.join(limits)} {public[0]} fleetwarden"

    def open_once(self) -> None:
        """Logs in as a worker would, and connects to each destination without a word. Raises FleetError."""
        target = self.target
        try:
            socket.create_connection((target.host, target.port), CONNECT_SECONDS).close()
        except (OSError, UnicodeError):
            raise Unreachable(f"This server can't reach SSH at {target.host}, port {target.port}.") from None
        with self._key_file() as file:
            hosts = file.with_name("hosts")
            hosts.write_text(f"home {self.host_key}\n", "utf-8")
            login = ["ssh", *AS_A_STRANGER, f"-oUserKnownHostsFile={hosts}", f"-i{file}", f"-p{target.port}"]
            for forward in self.forwards:
                done = _run(*login, "-W", forward.destination, f"{target.user}@{target.host}")
                if done.returncode:
                    said = untrusted.name(" ".join(done.stderr.split()), 300)
                    raise FleetError(f"The tunnel to {forward.destination} didn't open. ssh said: {said}")

    @contextmanager
    def _key_file(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "key")
            file.touch(0o600)
            file.write_bytes(self.key)
            yield file


def create(target: Target, forwards: Sequence[Forward], host_key: str) -> Tunnel:
    """With a new key. Nothing is stored."""
    if len({forward.local_port for forward in forwards}) < len(forwards):
        raise FleetError("Two forwards would use the same port on the worker. Write one as WORKERS_PORT:HOST:PORT.")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "key")
        _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", str(file))
        return Tunnel(target, forwards, host_key, file.read_bytes())


def broker_address() -> str:
    """That of the current pool's queue, which is what workers usually must reach. Empty if it has no broker."""
    if urls.scheme(pools.demand_url()).rpartition("+")[2] not in urls.PORTS:
        return ""
    broker = urls.broker(pools.demand_url())
    if ":" in broker.host:
        return f"[{broker.host}]:{broker.port}"
    return f"{broker.host}:{broker.port}"


def host_key_in(file: Path) -> str:
    try:
        found = PUBLIC_KEY.search(file.read_text("utf-8", "replace"))
    except OSError as error:
        raise FleetError(f"{file} can't be read: {error.strerror}.") from None
    if not found:
        raise FleetError(f"{file} holds no public key. Its name should end with .pub.")
    return found[0]


def host_key_of(target: Target) -> str:
    found = PUBLIC_KEY.search(_run("ssh-keyscan", "-t", "ed25519", "-p", str(target.port), target.host).stdout)
    if not found:
        raise FleetError(
            f"No SSH server at {target.host}, port {target.port}, gave its ed25519 key. "
            "Check the address, or give a copy of the server's public key (--host-key)."
        )
    return found[0]


def _run(*command: str) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(command, input="", capture_output=True, errors="replace", check=False, timeout=SECONDS)
    except FileNotFoundError:
        raise FleetError(f"This needs {command[0]}. Install OpenSSH's client.") from None
    except subprocess.TimeoutExpired:
        raise FleetError(f"{command[0]} didn't finish within {SECONDS} seconds.") from None


def _port(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 65_536:
        raise FleetError(f"{text} is not a port.")
    return int(text)
