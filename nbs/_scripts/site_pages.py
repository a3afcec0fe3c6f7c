"""What nbdev does to each notebook for the site, beside its own steps. See pyproject.toml."""

import json
import re

from fastcore.nbio import mk_cell
from nbdev.process import Processor

SECTION_LINK = re.compile(r"(\]\((?:[\w./-]+\.ipynb)?#)([^)\s]+)")


def site_anchor(anchor: str) -> str:
    """Pandoc's anchor for the heading that JupyterLab calls `anchor`, with capitals and commas."""
    return re.sub(r"^[^a-z]+|[^\w.-]", "", anchor.lower())


class Page(Processor):
    """Makes the front matter, folds the imports away, and respells the links to sections.

    nbdev's own step for the front matter drops any prose that follows the summary in its cell.
    """

    def end(self) -> None:
        first = self.nb.cells[0]
        if not (found := re.match(r"# (.+)\n\n> (.+)\n*", first.source)):
            raise ValueError(
                f"A notebook begins with '# Title' and '> Summary': {first.source:.80}"
            )
        title, summary = (json.dumps(x, ensure_ascii=False) for x in found.groups())
        first.source = first.source[found.end() :]
        for cell in self.nb.cells:
            if cell.cell_type == "markdown" and cell.source:
                cell.source = SECTION_LINK.sub(lambda x: x[1] + site_anchor(x[2]), cell.source)
            source = re.sub(r"^#\| export(: true)?\n", "", cell.source or "")
            defines = re.search(r"^(def|class) ", source, re.MULTILINE)
            if "export" in cell.directives_ and re.match("import |from ", source) and not defines:
                cell.source = f"#| code-fold: true\n#| code-summary: Imports\n{source}"
            elif source.startswith("# Installs rlnb"):
                cell.source = f"#| code-fold: true\n#| code-summary: Installing on Colab\n{source}"
        self.nb.cells.insert(0, mk_cell(f"---\ntitle: {title}\ndescription: {summary}\n---", "raw"))
