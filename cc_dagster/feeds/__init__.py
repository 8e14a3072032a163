"""Handing each document to a consumer once."""
