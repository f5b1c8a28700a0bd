"""`test_utils`, where tests of 2019 import it."""
