"""How `pyiree-tf` is used: its help, reading a command line, and correcting one."""
