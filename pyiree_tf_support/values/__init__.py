"""Nested values as numpy: walking, generating, describing and comparing them."""
