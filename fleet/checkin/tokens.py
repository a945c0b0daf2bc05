"""A token is an instance's label, signed. Nothing is stored, so no page, backup or export can give one away."""

from django.core.signing import BadSignature, Signer


def issue(label: str) -> str:
    return _signer().sign(label)


def label_of(token: str) -> str | None:
    try:
        return _signer().unsign(token)
    except BadSignature:
        return None


def _signer() -> Signer:
    return Signer(salt="fleet.checkin", sep=".")
