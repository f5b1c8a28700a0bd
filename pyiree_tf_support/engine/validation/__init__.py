"""Whether a file is good to ship: its answers on a data set, measured against a reference.

`validator.py` is the engine. It works on a reference and some targets alone, and loads no
TensorFlow. `tensorflow_model/` has the kind of reference that does, and `no_source/` the others.
`entry/` chooses among them, for a command or a test.
"""
