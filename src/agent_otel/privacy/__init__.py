"""What may be written down: safe forms of arbitrary values, with secrets masked."""
