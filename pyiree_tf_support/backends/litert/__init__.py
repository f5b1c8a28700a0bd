"""LiteRT: the converter and the interpreter."""
