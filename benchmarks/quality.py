"""Score the job on each forum, with the pair classifier and with the tower alone."""

import statistics
import tempfile
from pathlib import Path

from common import FORUMS, dedup, parser, print_row, questions, score


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--model", default="cnn", help="a name, or an absolute path")
    arguments.add_argument("--quick", action="store_true", help="leave out the tower alone")
    args = arguments.parse_args()

    ratios = []
    columns = "forum", "hit@1", "queue_ap", "tower's hit@1", "tower's queue_ap", "queue_ap ratio"
    print_row(*columns[:3] if args.quick else columns, "pairs flagged")
    for forum in FORUMS:
        with tempfile.TemporaryDirectory() as folder:
            results = []
            for rerank in ["true"] if args.quick else ["true", "false"]:
                Path(folder, "dedup.toml").write_text(f"match.rerank = {rerank}")
                run = dedup("run", questions(args.shared, forum), "--model", args.model, cwd=folder)
                dedup("export", "pairs.csv", "--all", cwd=folder)
                results.append(run | score(args.shared, forum, "pairs.csv", cwd=folder))
        if not args.quick:
            ratios.append(results[0]["queue_ap"] / results[1]["queue_ap"])
        figures = (result[name] for result in results for name in ("hit@1", "queue_ap"))
        print_row(forum, *figures, *ratios[-1:], results[0]["flagged"])
    if ratios:
        print(f"Mean ratio: {statistics.mean(ratios):.2f}")


if __name__ == "__main__":
    main()
