"""Compiled files that the user has made, which are run as they are."""
