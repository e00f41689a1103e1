"""Write a spaCy model's word vectors as a text file that `dedup train --vectors` reads."""

import argparse
from pathlib import Path

import spacy


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("model", help="a name, such as en_core_web_lg, or a folder")
    arguments.add_argument("out", type=Path)
    args = arguments.parse_args()
    vocabulary = spacy.load(args.model).vocab
    written: set[str] = set()
    with args.out.open("w", encoding="utf-8") as out:
        for key, row in vocabulary.vectors.key2row.items():  # the commonest word first
            if (word := vocabulary.strings[key].lower()).isalnum() and word not in written:
                written.add(word)
                numbers = vocabulary.vectors.data[row].tolist()
                print(word, " ".join(map("{:.5g}".format, numbers)), file=out)


if __name__ == "__main__":
    main()
