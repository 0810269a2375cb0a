"""Bytes and files to records, and back."""
