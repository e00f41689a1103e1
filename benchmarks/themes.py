"""Whether a forum's largest themes hold the topics that its helpers point to most, and their cost.

With --copies, the forum is repeated under new ids and authors, for the times alone.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from common import DEDUP, data_file, parser, print_header, print_row
from measure import measure

THEMES, TOPICS = 40, 20
ID_STEP = 10_000_000  # between two copies


def copied(file: Path, copies: int, out: Path) -> Path:
    """Repeat a file of posts. A word of its own keeps each copy from being an exact duplicate."""
    if copies == 1:
        return file
    posts = pd.read_csv(file, keep_default_na=False, dtype={"author": str})
    for copy in range(copies):
        own = posts.copy()
        own[own.columns.intersection(["id", "question_id"])] += copy * ID_STEP
        own["author"] += f"-{copy}"
        for column in own.columns.intersection(["body", "url"]):
            own[column] = own[column].str.replace(
                r"(?<=forum\.example/t/)\d+",
                lambda found, step=copy * ID_STEP: str(int(found[0]) + step),
                regex=True,
            )
        own["body"] += f" copy{copy}"
        own.to_csv(out, mode="a", header=not copy, index=False)
    return out


def scores(themes: pd.DataFrame, pointers: pd.DataFrame) -> list[object]:
    members = themes["question_ids"].head(THEMES).str.split().explode().astype(int)
    topics = pointers["original_id"].value_counts(sort=False).nlargest(TOPICS).index
    without_pointer = float(1 - members.isin(pointers["question_id"]).mean())
    return [topics.isin(members).sum(), without_pointer, themes["questions"].max()]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("forums", nargs="+", help="names of folders in threads/")
    arguments.add_argument("--copies", type=int, default=1)
    given = arguments.parse_args()
    names = f"of the top {TOPICS} topics", "without a pointer", "largest"
    print_header("forum", *names, "core-seconds", "the backfill's")
    for forum in given.forums:
        questions, replies, pointers = (
            data_file(given.data, f"threads/{forum}/{name}")
            for name in ("questions.csv.gz", "replies.csv.gz", "pointers.csv")
        )
        with TemporaryDirectory() as name:
            folder = Path(name)
            questions = copied(questions, given.copies, folder / "questions.csv")
            replies = copied(replies, given.copies, folder / "replies.csv")
            backfill = measure(*DEDUP, "run", questions, "--replies", replies, cwd=folder)
            cost = measure(*DEDUP, "themes", "themes.csv", cwd=folder)
            found = scores(pd.read_csv(folder / "themes.csv"), pd.read_csv(pointers))
        print_row(forum, *found, round(cost.core_seconds), round(backfill.core_seconds))


if __name__ == "__main__":
    main()
