"""What a corpus computes from texts alone: their MinHash bands, their copies and their shared lines."""
