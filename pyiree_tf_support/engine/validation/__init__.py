"""Whether a file is good to ship: its answers on a data set, measured against the reference."""
