"""The answer of a validation, made from its facts: short, and in its user's words."""
