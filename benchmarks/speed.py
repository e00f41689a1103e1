"""Time the whole job and the MiniLM peer by turns, as whole processes, on an idle machine."""

import statistics
import sys
import tempfile
import time

from common import DEDUP, FORUMS, call, parser, print_row, questions


def seconds(*command: object) -> float:
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        call(*command, cwd=folder)
        return time.perf_counter() - started


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--forum", choices=FORUMS, default="travel")
    arguments.add_argument("--rounds", type=int, default=3)
    args = arguments.parse_args()
    source = questions(args.shared, args.forum)

    ratios = []
    print_row("dedup, s", "MiniLM, s", "ratio")
    for _ in range(args.rounds):
        ours = seconds(*DEDUP, "run", source)
        peer = args.shared / "bench/peers.py", "minilm", source.parent, "pairs.csv"
        theirs = seconds(sys.executable, *peer)
        ratios.append(theirs / ours)
        print_row(ours, theirs, ratios[-1])
    print(f"Median ratio: {statistics.median(ratios):.1f}")


if __name__ == "__main__":
    main()
