"""Bundles, which keep one summary of several groups so that a removal need not merge all groups again."""

from collections import Counter
from collections.abc import Sequence

from streampca.stores.ledger import Bundle, Group


def intact_bundles(bundles: Sequence[Bundle], groups: Sequence[Group]) -> tuple[Bundle, ...]:
    """Return the bundles whose members are all among `groups`. No group serves two."""
    free = Counter(group.piece for group in groups)
    intact = []
    for bundle in bundles:
        members = Counter(bundle.members)
        if members <= free:
            free -= members
            intact.append(bundle)
    return tuple(intact)


def loose_pieces(groups: Sequence[Group], bundles: Sequence[Bundle]) -> list[str]:
    """Return the pieces of the groups that are in no bundle."""
    # Equal groups share one piece, so they are counted.
    grouped = Counter(group.piece for group in groups)
    bundled = Counter(piece for bundle in bundles for piece in bundle.members)
    return list((grouped - bundled).elements())
