#!/usr/bin/python3 -IB
"""The program: what is installed as penstock-bench is a link to this file."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from penstock_bench.cli import main
    sys.exit(main())
