"""Servers, processes and samples that the tests share."""
