"""Puts weightlift under other packages' loaders. docs/design.md says how the files here fit together."""
