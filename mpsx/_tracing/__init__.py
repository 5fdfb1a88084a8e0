"""mpsx.compile: traces a Python function into one kernel."""
