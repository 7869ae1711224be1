"""What a host asks of an agent, up to each point of a conversation, as one request."""

from collections.abc import Iterator
from itertools import accumulate, islice

from fuzz.conversation import recorded


def seeds(most: int) -> Iterator[bytes]:
    return islice(reversed([*accumulate(recorded()[0])]), most)
