"""The test case and everything that drives a comparison."""
