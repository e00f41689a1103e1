"""How often `dedup compare` gives a duplicate its original, beside TF-IDF.

NEW is a sample of quora's duplicates, each from another cluster, and OLD is their originals. Both
are numbered from 1, in opposite orders, so that their ids clash.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import data_file, dedup, parser, print_header, print_row, questions
from scipy.sparse import coo_array, csgraph
from sklearn.feature_extraction.text import TfidfVectorizer


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--pairs", type=int, default=500)
    arguments.add_argument("--seed", type=int, default=0)
    given = arguments.parse_args()
    titles = pd.read_csv(questions(given.data, "quora"), index_col="id", na_filter=False)["title"]
    links = pd.read_csv(data_file(given.data, "forums/quora/links.csv"))
    ends, size = (links["duplicate_id"], links["original_id"]), titles.index.max() + 1
    _, cluster = csgraph.connected_components(coo_array((np.ones(len(links)), ends), (size, size)))
    links = links.assign(cluster=cluster[ends[0]]).sample(frac=1, random_state=given.seed)
    links = links.drop_duplicates("cluster").head(given.pairs)
    new, old = titles[links["duplicate_id"]].tolist(), titles[links["original_id"]].tolist()

    with TemporaryDirectory() as folder:
        for name, texts in (("new.csv", new), ("old.csv", old[::-1])):
            table = pd.DataFrame({"id": range(1, len(texts) + 1), "title": texts})
            table.to_csv(Path(folder, name), index=False)
        facts = dedup("compare", "new.csv", "old.csv", "out.csv", "--top", 1, cwd=folder)
        best = pd.read_csv(Path(folder, "out.csv"))
    right = (best["question_id"] + best["original_id"] == len(new) + 1).sum()
    vectorizer = TfidfVectorizer(sublinear_tf=True).fit(new + old)
    cosines = (vectorizer.transform(new) @ vectorizer.transform(old).T).toarray()
    print_header("", "best match is the original", "flagged")
    print_row("dedup compare", float(right / len(new)), facts["flagged"] / len(new))
    print_row("TF-IDF", float(np.mean(cosines.argmax(axis=1) == np.arange(len(new)))), "")


if __name__ == "__main__":
    main()
