"""What the moderators' verdicts say about the threshold."""

import sqlalchemy as sa

from dedup.clustering.stored import queue_length
from dedup.records import IDENTICAL, Advice, Link
from dedup.store import verdicts, views
from dedup.store.verdicts import MODERATOR, VerdictLog

MIN_VERDICTS = 5  # before a share means anything
GOOD_SHARE = 0.7  # of confirmed pairs, at which the queue may as well be longer
POOR_SHARE = 0.5  # under which pairs are not worth a moderator's time
STEPS = 20  # the thresholds that are advised are multiples of 0.05
MAX_STEPS_DOWN = 3  # as few of those pairs have been seen


def advise(db: sa.Connection, log: VerdictLog, threshold: float, flagged: int) -> Advice | None:
    """Return the share that was confirmed, and a better threshold if the verdicts show one."""
    reviewed = log.in_force(MODERATOR)
    if len(reviewed) < MIN_VERDICTS:
        return None
    # Identical texts are flagged at any threshold, so they say nothing about it.
    judged = [
        (pair.score, reviewed[link])
        for pair, _ in views.pairs_of(db, {end for link in reviewed for end in link})
        if (link := Link.between(*pair[:2])) in reviewed and pair.score < IDENTICAL
    ]
    better = better_threshold(judged, threshold)
    more = queue_length(db, verdicts.binding(db, log), better) - flagged if better else 0
    return Advice(len(reviewed), sum(reviewed.values()), better if more else None, more)


def better_threshold(judged: list[tuple[float, bool]], threshold: float) -> float | None:
    """Choose from the scores of judged pairs, each with whether it was confirmed."""

    def share(low: float, high: float = IDENTICAL) -> float | None:
        band = [is_confirmed for score, is_confirmed in judged if low <= score < high]
        return sum(band) / len(band) if len(band) >= MIN_VERDICTS else None

    def is_poor(low: float, high: float = IDENTICAL) -> bool:
        return (confirmed := share(low, high)) is not None and confirmed < POOR_SHARE

    levels = [step / STEPS for step in range(1, STEPS)]
    if is_poor(threshold):
        candidates = [level for level in levels if level > threshold]
    else:
        lower = [level for level in levels if level < threshold][-MAX_STEPS_DOWN:]
        # Easy pairs at the top must not hide that those at the end of the queue are mostly wrong.
        end = threshold + MAX_STEPS_DOWN / STEPS
        candidates = [low for low in lower if not (is_poor(low, threshold) or is_poor(low, end))]
    return next((level for level in candidates if (share(level) or 0) >= GOOD_SHARE), None)
