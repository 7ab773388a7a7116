"""Who is wrong, among those whose digests should be the same."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple


class Dissent(NamedTuple):
    member: int | None  # The first that differs from the majority, if there is one.
    text: str


def dissent(digests: Sequence[Hashable], title: str) -> Dissent | None:
    """`title` comes before a member's number, as "rank" does."""
    (common, count), *others = Counter(digests).most_common()
    if not others:
        return None
    if 2 * count <= len(digests):
        return Dissent(None, "no majority says who is wrong")
    wrong = next(member for member, digest in enumerate(digests) if digest != common)
    return Dissent(wrong, f"{title} {wrong} differs from the majority")
