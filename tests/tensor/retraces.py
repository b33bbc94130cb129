"""Counting traces. A function cannot count its own: that would be an effect, which no plan repeats."""


def traces(jitted):
    """Of a function that has been called, leaving out those that only confirmed a plan."""
    return 1 + len(jitted._traces.reasons)
