"""Reusing the checks and re-encoded images of an earlier build, or of an earlier attempt at this one.

An entry is the result of one image's check. Rows are joined with entries by identity and source_version.
"""
