"""The rule that decides whether a file passes, in a validation or in a trace that has matched.

`rule.py` is the rule, and `decision.py` puts what it says into an outcome. Only `matched_traces`,
`file_weights` and `origins`, which gather evidence on a model, load TensorFlow.
"""
