"""The site's configuration. `python scripts/check.py -e docs` builds it.

Sphinx's source folder is the repository's root, so links to the README and the examples work as they are written.
"""

import importlib
import pkgutil

from pygments.lexers.special import TextLexer
from sphinx.highlighting import lexers

import qlib_rl_compat
from qlib_rl_compat import execution

RESULTS = ("Prepared", "Trained", "Report", "TrainedPolicy")

project = "qlib-rl-compat"
release = qlib_rl_compat.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]
root_doc = "docs/index"
include_patterns = ["*.md", "docs/*.md", "examples/README.md", "tests/judge/README.md"]
exclude_patterns = [".*", "build"]  # so that Sphinx does not walk through the test environments
myst_heading_anchors = 4
smartquotes = False  # which would turn an option's two hyphens into a dash
lexers["csv"] = TextLexer()  # GitHub knows this language, and Pygments does not

default_role = "py:obj"
add_module_names = False
autodoc_preserve_defaults = True
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_typehints = "none"  # the annotations name private aliases, and each docstring says what an argument takes
napoleon_use_ivar = True
maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_static_path = ["site/manual.css"]
html_css_files = ["manual.css"]
html_extra_path = ["site/index.html"]

# The classes of the results have no public name. They get one for this build, wherever they are defined.
for found in pkgutil.walk_packages(execution.__path__, f"{execution.__name__}."):
    module = vars(importlib.import_module(found.name))
    vars(execution).update({name: module[name] for name in RESULTS if name in module})
