#!/usr/bin/env python3
"""Fuzz one of the file readers with atheris, starting from valid files.

    pip install atheris
    python scripts/fuzz.py package tests/golden/format-1.cudaaot
    python scripts/fuzz.py contract    # its inputs are edits to tests/golden/format-2.cudaaot

A find is an exception that is no cudaaot.Error, or an input that takes over two seconds. The first of each kind
is saved in the output folder, and the run goes on.
"""

import argparse
import sys
import time
import traceback
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

with atheris.instrument_imports(include=["cudaaot"]):
    import readers

    from cudaaot.errors import Error

SLOW_SECONDS = 2


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reader", choices=readers.READERS)
    parser.add_argument("seeds", nargs="*", type=Path, help="valid inputs")
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"))
    options = parser.parse_args()

    corpus = options.out / options.reader / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(options.seeds):
        (corpus / f"seed-{number}").write_bytes(seed.read_bytes())
        if options.reader == "package":
            (corpus / f"members-{number}").write_bytes(readers.flattened(seed.read_bytes()))

    def keep(kind, data):
        path = corpus.parent / kind
        if not path.exists():
            path.write_bytes(data)
            print(f"find: {path}", flush=True)

    def attempt(data):
        start = time.process_time()
        try:
            readers.READERS[options.reader](data)
        except Error:
            pass
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            keep(f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}", data)
        if time.process_time() - start > SLOW_SECONDS:
            keep("slow", data)

    flags = [f"-max_total_time={options.seconds}", "-timeout=60", "-rss_limit_mb=512", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={corpus.parent}/", *flags], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
