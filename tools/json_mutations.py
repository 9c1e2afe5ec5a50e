"""Changes a JSON document value by value. Changed bytes would seldom get past the parser."""

import json
import random
from collections.abc import Iterator
from typing import Any

_ODD_NUMBERS = (*range(-2, 9), 100, 32768, 32769, 2**31 - 1, 2**63, 0.5, -1e38, 1e99, float("nan"))
_ODD_VALUES: tuple[Any, ...] = (*_ODD_NUMBERS, True, None, "", "0", [], {})


def _places_in(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each container and key, at every depth."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places_in(value[key])


def with_odd_fields(data: bytes, seed: int) -> bytes:
    """One or two values become odd ones, or plain ones from elsewhere in the document."""
    rng = random.Random(seed)
    document = json.loads(data)
    places = list(_places_in(document))
    for container, key in rng.choices(places, k=rng.randint(1, 2)):
        other, its_key = rng.choice(places)
        is_plain = not isinstance(other[its_key], dict | list)
        container[key] = other[its_key] if is_plain and rng.random() < 0.3 else rng.choice(_ODD_VALUES)
    return json.dumps(document).encode()
