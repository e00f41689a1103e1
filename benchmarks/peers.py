"""Run what a user might pick instead of dedup, and write its pairs for score.py.

tfidf    scikit-learn's TF-IDF of words and character 4-grams, with exact search
minilm   sentence-transformers' all-MiniLM-L6-v2, with exact search
granite  the same with granite-embedding-small-english-r2, in 32 bits
semhash  SemHash's self_deduplicate, which proposes nothing below its threshold
"""

import argparse
import html
import re
from pathlib import Path

import numpy as np
import pandas as pd

NAMES = ("tfidf", "minilm", "granite", "semhash")
TOP_K = 10
BODY_READ = 500  # characters
QUERIES_AT_ONCE = 1000
SEMHASH_THRESHOLD = 0.8
GRANITE = "ibm-granite/granite-embedding-small-english-r2"
GRANITE_REVISION = "2ab6fa8ea2d674564defd37171ae19079b864b33"
TAG = re.compile("<[^>]+>")


def read_texts(forum: Path, with_bodies: bool) -> pd.Series:
    """By id, oldest first."""
    posts = pd.read_csv(forum / "questions.csv.gz", dtype=str, keep_default_na=False)
    posts = posts.astype({"id": "int64"}).set_index("id").sort_index()
    if not with_bodies:
        return posts["title"]
    bodies = posts["body"].map(lambda body: " ".join(html.unescape(TAG.sub(" ", body)).split()))
    return (posts["title"] + " " + bodies.str[:BODY_READ]).str.strip()


def tfidf_embeddings(texts: list[str]):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import FeatureUnion

    shared = {"sublinear_tf": True, "dtype": np.float32}
    parts = {
        "words": TfidfVectorizer(stop_words="english", **shared),
        "4-grams": TfidfVectorizer(analyzer="char_wb", ngram_range=(4, 4), max_df=0.1, **shared),
    }
    weights = dict.fromkeys(parts, 0.5**0.5)  # an inner product is the mean of the two cosines
    return FeatureUnion(list(parts.items()), transformer_weights=weights).fit_transform(texts)


def minilm_embeddings(texts: list[str]) -> np.ndarray:
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    return encoder.encode(texts, batch_size=64, normalize_embeddings=True)


def granite_embeddings(texts: list[str]) -> np.ndarray:
    from sentence_transformers import SentenceTransformer

    # As published it is in bf16, which most processors run far slower.
    encoder = SentenceTransformer(
        GRANITE, revision=GRANITE_REVISION, model_kwargs={"torch_dtype": "float32"}
    )
    return encoder.encode(texts, normalize_embeddings=True)


EMBEDDERS = {"tfidf": tfidf_embeddings, "minilm": minilm_embeddings, "granite": granite_embeddings}


def search_older(embeddings, ids: pd.Index) -> pd.DataFrame:
    """Each question's nearest older ones by inner product. The embeddings may be sparse."""
    found = []
    for first in range(0, len(ids), QUERIES_AT_ONCE):
        end = min(first + QUERIES_AT_ONCE, len(ids))
        cosines = embeddings[first:end] @ embeddings[:end].T
        cosines = cosines.toarray() if hasattr(cosines, "toarray") else cosines
        for row, to_all in enumerate(cosines, first):
            top = np.argpartition(to_all[:row], -TOP_K)[-TOP_K:] if row > TOP_K else np.arange(row)
            found.append((np.full(len(top), row), top, to_all[top]))
    newer, older, scores = map(np.concatenate, zip(*found, strict=True))
    return pd.DataFrame({"question_id": ids[newer], "original_id": ids[older], "score": scores})


def run_semhash(texts: pd.Series, encoder: str) -> pd.DataFrame:
    from model2vec import StaticModel
    from semhash import SemHash

    records = [{"id": str(key), "text": text} for key, text in texts.items()]
    model = StaticModel.from_pretrained(encoder)
    index = SemHash.from_records(records, columns=["text"], model=model)
    removed = index.self_deduplicate(threshold=SEMHASH_THRESHOLD).filtered
    pairs = [(one.record["id"], one.duplicate_of["id"], one.score) for one in removed]
    return pd.DataFrame(pairs, columns=["question_id", "original_id", "score"])


def main() -> None:
    arguments = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    arguments.add_argument("peer", choices=NAMES)
    arguments.add_argument("forum", type=Path, help="a folder with questions.csv.gz")
    arguments.add_argument("out", type=Path, help="the CSV to write")
    arguments.add_argument("--titles", action="store_true", help="read no bodies")
    arguments.add_argument("--encoder", default="minishlab/potion-base-8M", help="SemHash's")
    args = arguments.parse_args()
    texts = read_texts(args.forum, with_bodies=not args.titles)
    if args.peer == "semhash":
        pairs = run_semhash(texts, args.encoder)
    else:
        pairs = search_older(EMBEDDERS[args.peer](texts.tolist()), texts.index)
    pairs.to_csv(args.out, index=False)


if __name__ == "__main__":
    main()
