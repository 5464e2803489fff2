"""From files and named columns to silicon events. `reader.py` chooses the format and finds the detector."""
