"""Prints "passed NAME", "failed NAME" or "skipped NAME" for each case in a JUnit report."""

import sys
from pathlib import Path
from xml.etree import ElementTree


def main(report: Path) -> None:
    if not report.exists():
        return  # the runner did not get that far, and its status says so
    for case in ElementTree.parse(report).iter("testcase"):
        marks = {child.tag for child in case}
        outcome = ("failed" if marks & {"failure", "error"}
                   else "skipped" if "skipped" in marks else "passed")
        print(outcome, case.get("classname"), case.get("name"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
