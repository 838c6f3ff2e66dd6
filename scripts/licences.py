"""Reads `cargo metadata`, and fails if a dependency cannot be used under permissive licences alone."""

import json
import re
import sys

PERMISSIVE = re.compile(
    r"0BSD|Apache-2\.0|BSD-[23]-Clause|BSL-1\.0|CC0-1\.0|ISC|MIT(-0)?|NCSA|Unicode-3\.0|Zlib"
)


def is_permissive(expression: str) -> bool:
    while group := re.search(r"\(([^()]*)\)", expression):
        expression = expression.replace(group[0], "MIT" if is_permissive(group[1]) else "other")
    return any(
        all(PERMISSIVE.fullmatch(term.split(" WITH ")[0].strip()) for term in choice.split(" AND "))
        for choice in re.split(" OR |/", expression)
    )


packages = json.load(sys.stdin)["packages"]
refused = [package for package in packages if not is_permissive(package["license"] or "")]
for package in refused:
    print(f"{package['name']} {package['version']}: {package['license']}")
print(f"{len(packages) - len(refused)} of {len(packages)} crates have a permissive licence")
sys.exit(bool(refused))
