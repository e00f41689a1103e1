"""Hold the shipped, the adapted and the transformer models against the MiniLM peer.

Each result is kept in WORK and not measured again, so a stopped benchmark resumes.
"""

import json
import re
import shutil
import sys
import time
from pathlib import Path
from statistics import mean

from common import FORUMS, call, dedup, parser, print_row, questions, score

WITH_HISTORY = ("travel", "english", "quora")
THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)
Z = 1.96  # for 95% intervals


class Bench:
    def __init__(self, shared: Path, work: Path) -> None:
        self.shared, self.work = shared, work.resolve()

    def result(self, case: str, forum: str) -> dict:
        folder = self.work / f"{case}-{forum}"
        kept = folder / "result.json"
        if not kept.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            # One folder for the teacher's vectors, which both adaptations ask for.
            (folder / "dedup.toml").write_text('train.work_folder = "../teacher"\n')
            measure = getattr(self, case)
            kept.write_text(json.dumps(measure(forum, folder)))
        return json.loads(kept.read_text())

    def shipped(self, forum: str, folder: Path) -> dict:
        return self._job(forum, folder, "cnn")

    def minilm(self, forum: str, folder: Path) -> dict:
        return self._job(forum, folder, "minilm")

    def adapted(self, forum: str, folder: Path) -> dict:
        self._copy_store(forum, folder)
        return self._train(folder) | self._job(forum, folder, "model")

    def untaught(self, forum: str, folder: Path) -> dict:
        (folder / "dedup.toml").write_text('train.teacher = ""\n')
        return self.adapted(forum, folder)

    def history(self, forum: str, folder: Path) -> dict:
        self._copy_store(forum, folder)
        scorer, data = self.shared / "bench/score.py", self.shared / "data/forums" / forum
        call(sys.executable, scorer, data, "--history", "links.csv", cwd=folder)
        dedup("import", "links.csv", cwd=folder)
        return self._train(folder) | self._job(forum, folder, "model", "--later")

    def clusters(self, forum: str, folder: Path) -> dict:
        self._copy_store(forum, folder)
        results = []
        for threshold in THRESHOLDS:
            dedup("run", questions(self.shared, forum), "--threshold", threshold, cwd=folder)
            dedup("export", "clusters.csv", "--clusters", cwd=folder)
            figures = score(self.shared, forum, "--clusters", "clusters.csv", cwd=folder)
            results.append(figures | {"threshold": threshold})
        return max(results, key=lambda result: result["f1"]) | {"all": results}

    def _copy_store(self, forum: str, folder: Path) -> None:
        self.result("shipped", forum)
        shutil.copy(self.work / f"shipped-{forum}/dedup.db", folder)

    def _train(self, folder: Path) -> dict:
        started = time.perf_counter()
        training = dedup("train", "--out", "model", cwd=folder)
        return {"training": training, "training_seconds": time.perf_counter() - started}

    def _job(self, forum: str, folder: Path, model: str, *flags: str) -> dict:
        run = dedup("run", questions(self.shared, forum), "--model", model, cwd=folder)
        dedup("export", "pairs.csv", "--all", cwd=folder)
        return run | score(self.shared, forum, "pairs.csv", *flags, cwd=folder)


def peers(shared: Path) -> dict[str, dict[str, float]]:
    """The peers give the same figures on every run, so these come from the table beside them."""
    rows = re.findall(r"(?m)^\| (\w+) \| ([\d. |]+) \|$", (shared / "bench/README.md").read_text())
    columns = "tfidf", "tfidf_ap", "hit@1", "queue_ap", "later"
    return {
        name: dict(zip(columns, map(float, row.split("|")), strict=False)) for name, row in rows
    }


def interval(share: float, count: int) -> str:
    """Wilson's."""
    middle = share + Z**2 / (2 * count)
    spread = Z * (share * (1 - share) / count + Z**2 / (4 * count**2)) ** 0.5
    return "{:.2f} to {:.2f}".format(*((middle + s * spread) / (1 + Z**2 / count) for s in (-1, 1)))


def report(bench: Bench) -> None:
    peer, ratios = peers(bench.shared), {}
    print_row("case", "forum", "hit@1", "95% interval", "queue_ap", "ratio", "training, s")
    for case in ("shipped", "adapted", "history", "minilm"):
        for forum in WITH_HISTORY if case == "history" else FORUMS:
            ours = bench.result(case, forum)
            measure, theirs = ("queue_ap", "later") if case == "history" else ("hit@1", "hit@1")
            ratio = ratios.setdefault(case, {})[forum] = ours[measure] / peer[forum][theirs]
            figures = ours["hit@1"], interval(ours["hit@1"], ours["wanted"]), ours["queue_ap"]
            print_row(case, forum, *figures, ratio, round(ours.get("training_seconds", 0)) or "")

    over_tfidf = min(bench.result("adapted", f)["hit@1"] / peer[f]["tfidf"] for f in FORUMS)
    clusters = bench.result("clusters", "quora")
    shipped, adapted, history, minilm = (list(case.values()) for case in ratios.values())
    print()
    print_row("case", "measure", "ours", "to reach")
    print_row("shipped cnn", "mean hit@1 ratio", mean(shipped), 0.95)
    print_row("adapted with no labels", "mean hit@1 ratio", mean(adapted), 1.0)
    print_row("adapted with no labels", "lowest hit@1 over TF-IDF's", over_tfidf, 1.0)
    print_row("given history", "queue_ap ratio on travel", ratios["history"]["travel"], 2.0)
    print_row("given history", "mean queue_ap ratio", mean(history), 1.25)
    print_row("minilm", "lowest hit@1 ratio", min(minilm), 1.0)
    print_row("minilm", "mean hit@1 ratio", mean(minilm), 1.05)
    print_row("clusters on quora", f"F1, at {clusters['threshold']}", clusters["f1"], 0.55)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("work", type=Path)
    arguments.add_argument("only", nargs="*", help="print just these, such as history-travel")
    args = arguments.parse_args()
    bench = Bench(args.shared, args.work)
    for name in args.only:
        print(name, json.dumps(bench.result(*name.split("-"))), flush=True)
    if not args.only:
        report(bench)


if __name__ == "__main__":
    main()
