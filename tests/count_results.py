"""Prints how many test cases of the given JUnit reports passed, failed and were skipped."""
import sys
from pathlib import Path
from xml.etree import ElementTree

passed = failed = skipped = 0
for report in filter(Path.exists, map(Path, sys.argv[1:])):
    for case in ElementTree.parse(report).iter("testcase"):
        if case.find("failure") is not None or case.find("error") is not None:
            failed += 1
        elif case.find("skipped") is not None:
            skipped += 1
        else:
            passed += 1
print(passed, failed, skipped)
