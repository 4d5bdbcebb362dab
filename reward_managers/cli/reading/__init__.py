"""Reads files and ledgers as streams of rows, and finds the columns in them."""
