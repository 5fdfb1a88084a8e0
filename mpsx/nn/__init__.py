"""The layers of neural networks, with torch's names and layouts.

Positions and indices are read from arrays when the work runs, so one Program serves every token.
"""

from mpsx._base.public import export_from_stub

export_from_stub(__name__)
