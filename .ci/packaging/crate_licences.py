"""Prints the licences of the crates that the binary is built from. Arguments go to `cargo tree`."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

NOTICE = re.compile(r"(licen[cs]e|copying|copyright|notice|unlicense)", re.IGNORECASE)
SOURCE_SUFFIXES = {".rs", ".c", ".h", ".py", ".sh", ".toml"}


def cargo(*arguments: str) -> str:
    command = ["cargo", *arguments, "--locked", *sys.argv[1:]]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def notices(folder: Path) -> list[str]:
    """The crate's own, and those of the C libraries and fonts that it carries."""
    files = (
        path for path in sorted(folder.rglob("*")) if NOTICE.match(path.name) and path.is_file()
    )
    return [
        path.read_text(errors="replace").strip()
        for path in files
        if path.suffix not in SOURCE_SUFFIXES
    ]


def main() -> None:
    tree = cargo("tree", "--edges", "normal,no-proc-macro", "--prefix", "none", "--format", "{p}")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    metadata = cargo("metadata", "--format-version", "1", "--filter-platform", "host-tuple")
    users = defaultdict(list)
    print("The crates in vlrig. The source of each is at https://crates.io/crates/NAME.\n")
    for package in json.loads(metadata)["packages"]:
        name = f"{package['name']} v{package['version']}"
        if name in linked and package["source"]:
            print(f"{name}: {package['license'] or 'see its text below'}")
            for text in dict.fromkeys(notices(Path(package["manifest_path"]).parent)):
                users[text].append(name)
    for text, names in users.items():
        print(f"\n{'=' * 80}\n{', '.join(names)}\n\n{text}")


if __name__ == "__main__":
    main()
