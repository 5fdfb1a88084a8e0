import os

from tests.rules.support import run_python


def run_with(code, **variables):
    """Runs code, with mpsx imported, in an interpreter whose only MPSX_ variables are these."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MPSX_")}
    return run_python(f"import mpsx\n{code}", env={**inherited, **variables}).strip()


def error_from(statement, **variables):
    """The message of the mpsx.Error that a statement raises there, or "" if it raises none."""
    return run_with(f"try: {statement}\nexcept mpsx.Error as error: print(error)", **variables)
