"""What an agent answers in a conversation: as the fields of a body, and as frames."""

from collections.abc import Iterator
from itertools import islice, starmap

from fuzz.conversation import recorded
from nnhal.driver.remote import wire


def seeds(most: int) -> Iterator[bytes]:
    bodies = recorded()[1]
    return islice(
        [wire.pack(*bodies), b"banner".join(starmap(wire.frame, enumerate(bodies)))], most
    )
