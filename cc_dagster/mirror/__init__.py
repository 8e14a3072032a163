"""The job itself: make a destination hold a verified copy of some files, and record it."""
