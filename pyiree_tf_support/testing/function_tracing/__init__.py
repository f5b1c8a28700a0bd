"""`@trace`: a plain function of tensors, run compiled."""
