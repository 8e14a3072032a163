"""Taking pages down: finding them and their copies in a destination, and erasing them for good."""
