"""Build the manual: sphinx-build -W docs build/docs"""

import shutil
from pathlib import Path

import hierbayes

project, release = "hierbayes", hierbayes.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", "hierbayes", False
default_role = "py:obj"
autodoc_typehints = "none"
autosummary_generate = False
napoleon_use_ivar = True
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"

# Sphinx reads only below this folder. The pages' links are written for the repository's layout.
here = Path(__file__).parent
shutil.rmtree(here / "case_studies", ignore_errors=True)
shutil.copytree(
    here.parent / "case_studies", here / "case_studies", ignore=shutil.ignore_patterns("*.py")
)


def relink(app, name, source):
    source[0] = source[0].replace("](../case_studies/", "](case_studies/")
    if name == "index":
        readme = (here.parent / "README.md").read_text(encoding="utf-8")
        source[0] = readme.replace("](docs/", "](") + source[0]


def setup(app):
    app.connect("source-read", relink)
