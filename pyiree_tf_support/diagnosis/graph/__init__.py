"""A traced function as dataflow, which can be replayed and cut."""
