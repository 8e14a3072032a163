"""The steps of a corpus, a file for each. `order.py` lists them, and `step.py` says what one is."""
