"""The parts of the detection task: reading boxes from outputs, and matching them by overlap."""
