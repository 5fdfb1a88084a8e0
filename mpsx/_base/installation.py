"""Where to find what is needed to build against mpsx."""

import os


def get_include() -> str:
    """The directory of mpsx.h."""
    return os.path.join(get_library_dir(), "include")


def get_library_dir() -> str:
    """The directory of libmpsx."""
    return os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
