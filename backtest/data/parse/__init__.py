"""Bytes to bars: archives, tables, layouts, dates, numbers and quotes."""
