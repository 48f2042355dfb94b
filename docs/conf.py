"""Sphinx configuration. Neither building nor viewing the site requires a network."""

import os
import re

from docutils import nodes

import sksvm

# Docstring examples draw figures too, and none may open a window.
os.environ["MPLBACKEND"] = "agg"

project = "sksvm"
release = version = sksvm.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.doctest",
    "sphinx.ext.mathjax",
    "matplotlib.sphinxext.plot_directive",
    "numpydoc",
    "sphinx-mathjax-offline",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates", "examples"]
templates_path = ["_templates"]
default_role = "py:obj"
smartquotes = False

autodoc_typehints = "none"
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

plot_formats = ["svg"]
plot_html_show_formats = plot_html_show_source_link = False

sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "gallery",
    "within_subsection_order": "FileNameSortKey",
    "backreferences_dir": "generated/examples",
    "doc_module": ("sksvm",),
    "abort_on_example_error": True,
    "download_all_examples": False,
    "remove_config_comments": True,
    "write_computation_times": False,
    "thumbnail_size": (600, 360),
    "image_srcset": ["2x"],
}

html_theme = "pydata_sphinx_theme"
html_title = "sksvm"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_show_copyright = False
html_show_sourcelink = False
html_sidebars = {"**": ["pages"]}
html_theme_options = {
    "navbar_center": [],
    # Other pages need the width for their code.
    "secondary_sidebar_items": {"generated/*": ["page-toc"]},
}


def skip_gallery_unless_html(app):
    """Execute the gallery scripts only in the HTML build."""
    if app.builder.name != "html":
        app.config.sphinx_gallery_conf["plot_gallery"] = False


def strip_program_docstrings(app, doctree):
    """Remove the docstrings of included programs, whose formulas the page already renders."""
    for block in doctree.findall(nodes.literal_block):
        if "program" in block["classes"]:
            block.rawsource = re.sub(r' *r?""".*?"""\n', "", block.rawsource, flags=re.DOTALL)
            block[:] = [nodes.Text(block.rawsource)]


def setup(app):
    app.connect("builder-inited", skip_gallery_unless_html, priority=100)
    app.connect("doctree-read", strip_program_docstrings)
