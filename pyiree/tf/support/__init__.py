"""The four public modules, where tests of 2020 and 2021 import them."""
