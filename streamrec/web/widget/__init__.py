"""The widget's source, and the one file that is made of it for pages.

It fills each <div data-streamrec> with a slate, gives each <a data-streamrec-headline> the headline
that its test chooses, and reports what the reader sees and clicks.
"""

import re
from graphlib import TopologicalSorter
from importlib.resources import files

_IMPORT = re.compile(r'^import .* from "\./(.+)";\n', re.MULTILINE)
_UNNEEDED = re.compile(r"^ *(//.*|/\*\*.*\*/)?\n|^ +|^export ", re.MULTILINE)


def bundle() -> str:
    """The modules in one scope, each after those that it imports, without indents and comments."""
    scripts = (file for file in files(__package__).iterdir() if file.name.endswith(".js"))
    sources = dict(sorted((file.name, file.read_text(encoding="utf-8")) for file in scripts))
    order = TopologicalSorter({name: _IMPORT.findall(text) for name, text in sources.items()})
    code = "".join(
        _UNNEEDED.sub("", _IMPORT.sub("", sources[name])) for name in order.static_order()
    )
    # The page may have the script tag twice.
    return f'(() => {{\n"use strict";\nif (window.streamrec?.loaded) return;\n{code}}})();\n'
