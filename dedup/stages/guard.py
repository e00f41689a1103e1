"""Stop before a wrong source does harm to the store."""

from dedup.errors import InputError
from dedup.sources import Source
from dedup.stages.scan import Changes
from dedup.store import Store
from dedup.store.memory import Memory

ORDINARY_FEW = 5  # this many removals or new titles are no alarm, however small the forum
RETITLED_SHARE = 0.5
ANOTHER_FORUM = "If it is the same forum, add --same-forum; if not, name another --store."


def identify(source: Source, store: Store) -> str:
    """A store inside its forum's database stays that forum's, wherever the two are moved."""
    return source.identity.replace(f"{store.database.place} (", "this database (")


def check_identity(forum: str, memory: Memory) -> None:
    if memory.forum not in (None, forum):
        raise InputError(
            f"This store holds the forum {memory.forum}, and the source is {forum}. "
            + ANOTHER_FORUM
        )


def check_changes(changes: Changes, max_removed_share: float) -> None:
    removed, kept = len(changes.removed), changes.stored - len(changes.removed)
    far_fewer = removed > max_removed_share * changes.stored
    if far_fewer and (removed > ORDINARY_FEW or not kept):
        raise InputError(
            f"The source lacks {removed:,} of the store's {changes.stored:,} questions, so "
            "nothing was changed. Check why the source, or the policy, gives far fewer. "
            "If they really are gone, add --same-forum."
        )
    mostly_retitled = changes.retitled > max(ORDINARY_FEW, RETITLED_SHARE * kept)
    if mostly_retitled or changes.retitled == kept > 2:
        raise InputError(
            f"{changes.retitled:,} of {kept:,} known ids have another title now, as if the source "
            f"were another forum, so nothing was changed. {ANOTHER_FORUM}"
        )
