# Nothing is fetched: tests run on the Python environment in .venv.
workspace(name = "pyiree_tf_support")
