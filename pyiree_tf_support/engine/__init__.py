"""One comparison: backends chosen, models built, traces judged, artifacts kept."""
