"""Scanning: from the records of archives to a table of matches, links or a function's rows."""
