"""Reads usage from providers' responses and streams, by their shape and without their SDKs."""
