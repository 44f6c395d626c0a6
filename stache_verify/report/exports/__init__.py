"""A result as a file for another program: CSV, JUnit, a figure."""
