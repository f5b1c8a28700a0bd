"""Validating by a user's own loop, as `--run` asks.

The loop makes the calls for one sample, each of which is a `LoopStep`. The engine sees the whole
loop as one method, and the examiners see its steps.
"""
