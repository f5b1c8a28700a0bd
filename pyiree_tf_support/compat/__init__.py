"""The predecessor's classes and older front ends, on top of the engine."""
