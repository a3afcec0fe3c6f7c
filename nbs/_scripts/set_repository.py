"""Copies the repository's address from settings.ini into the first cell of each tutorial."""

import configparser
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]

settings = configparser.ConfigParser()
settings.read(ROOT / "settings.ini", encoding="utf-8")
line = f'REPOSITORY = \\"{settings["DEFAULT"]["git_url"]}\\"'
for path in (ROOT / "nbs" / "tutorials").glob("*.ipynb"):
    text = path.read_text(encoding="utf-8")
    if (changed := re.sub(r'REPOSITORY = \\".*?\\"', lambda _: line, text)) != text:
        path.write_text(changed, encoding="utf-8")
