"""Hooks in the providers' SDKs, each at the one method that all its requests go through."""
