"""Learn the forum's lexicon when that is due, and encode each text that has no encoding."""

from dedup.models import Model
from dedup.progress import progress
from dedup.records import Entry, Summary, Text
from dedup.stages.overlap import overlapped
from dedup.store import Store, encodings, memory, questions
from dedup.store.bulk import batched
from dedup.store.tables import State
from dedup.text.language import foreign_share
from dedup.text.lexicon import Lexicon, sampled

FOREIGN_ALARM = 0.25


def prepare_lexicon(store: Store, model: Model, full: bool, summary: Summary) -> Lexicon:
    """The lexicon stays frozen, so that new questions change no old score.

    A doubled forum, another model or --full renews it, and with it every encoding and pair.
    """
    with store.reading() as db:
        remembered, saved = memory.recall(db), encodings.load_lexicon(db)
    has_doubled = summary.questions >= 2 * remembered.lexicon_size
    if saved and not full and not has_doubled and remembered.encoder == model.fingerprint:
        return Lexicon.from_bytes(saved)

    with store.reading() as db:
        distinct = _first_of_each_text(questions.entries(db))
        texts = questions.texts(db, sampled(list(distinct.values())))
    lexicon = Lexicon.learn(texts)
    if model.is_english and (share := foreign_share(texts, model.prior)) > FOREIGN_ALARM:
        summary.warnings.append(
            f"About {share:.0%} of the posts are not in English. The model {model.name} reads only "
            "English, so among those it finds little but posts with the same words. For other "
            "languages, use --model paraphrase-multilingual-MiniLM-L12-v2."
        )
    with store.writing() as db:
        encodings.start_afresh(db, lexicon.to_bytes())
        questions.unsettle_all(db)
        memory.remember(
            db,
            encoder=model.fingerprint,
            lexicon_size=summary.questions,
            full="renewed" if full else remembered.full,
        )
    return lexicon


def encode(store: Store, model: Model, lexicon: Lexicon, batch_size: int, summary: Summary) -> None:
    with store.reading() as db:
        wanted = _first_of_each_text(questions.entries(db, State.ARRIVED, State.STALE))
        done = encodings.existing(db, wanted)
    missing = [(text, question) for text, question in wanted.items() if text not in done]

    def read(batch: list[tuple[str, str]]) -> dict[str, Text]:
        digests, ids = zip(*batch, strict=True)
        with store.reading() as db:
            return dict(zip(digests, questions.texts(db, ids), strict=True))

    def work(texts: dict[str, Text]) -> list[bytes]:
        return [record.tobytes() for record in model.encode(list(texts.values()), lexicon)]

    batches = map(read, batched(progress("Encoding", missing), batch_size))
    for texts, encoded in overlapped(work, batches):
        with store.writing() as db:
            encodings.save(db, zip(texts, encoded, strict=True))
        summary.encoded += len(texts)


def _first_of_each_text(entries: list[Entry]) -> dict[str, str]:
    first: dict[str, str] = {}
    for entry in entries:
        if entry.text_digest:
            first.setdefault(entry.text_digest, entry.id)
    return first
