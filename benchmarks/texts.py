"""Kinds of text that reach the window, for checking its estimates against a real tokenizer."""

import base64
import json
import uuid
from random import Random

SENTENCES = (
    "The queue is growing faster than the fleet can work it off.",
    "Two workers are still loading their parameters, so I will wait before renting another.",
    "That host was cheap, but it took most of an hour to finish its first proof.",
    "Nothing is late, and spending is comfortably inside the daily limit.",
    "I released the slowest worker because its cost per job was twice the fleet's average.",
    "Demand usually falls after midnight, which argues against replacing it straight away.",
)
LANGUAGES = {
    "Polish": "Proszę nie wynajmować maszyn w Norwegii przed poniedziałkiem, bo potrzebujemy tańszych dowodów. ",
    "German": "Bitte keine weiteren Maschinen mieten, solange die Warteschlange nicht deutlich schneller anwaechst. ",
    "Finnish": "Vuokraa lisaa koneita vasta huomenna, koska jono lyhenee yleensa itsestaan keskiyon jalkeen. ",
    "Chinese": "请不要在挪威租用机器，周一之前每小时的花费不要超过三美元。",  # noqa: RUF001
    "emoji": "🚀🔥✅💸 ",
}


def prose(random: Random, sentences: int) -> str:
    return " ".join(random.choices(SENTENCES, k=sentences))


def offers(random: Random, rows: int) -> list[dict[str, object]]:
    return [
        {
            "id": random.randrange(10**7, 10**8),
            "gpu_name": random.choice(("RTX 4090", "RTX A6000", "H100 SXM")),
            "dph_total": round(random.uniform(0.2, 3), 4),
            "reliability": round(random.uniform(0.9, 1), 5),
            "cpu_ram": random.randrange(240_000, 999_000),
        }
        for _ in range(rows)
    ]


def table(random: Random, rows: int) -> str:
    return "\n".join("|".join(map(str, offer.values())) for offer in offers(random, rows))


def samples(random: Random) -> dict[str, str]:
    return {
        "English prose": prose(random, 60),
        "rows of numbers": table(random, 50),
        "offers as JSON": json.dumps(offers(random, 50)),
        "UUIDs": "\n".join(str(uuid.UUID(int=random.getrandbits(128))) for _ in range(50)),
        "base64": base64.b64encode(random.randbytes(2000)).decode(),
        **{name: sentence * 20 for name, sentence in LANGUAGES.items()},
    }
