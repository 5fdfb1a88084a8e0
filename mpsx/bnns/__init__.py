"""Accelerate's BNNSNDArrayDescriptor, as the real struct over memory that mpsx can share."""

from mpsx._base.public import export_from_stub

export_from_stub(__name__)
