"""Readers for cubins, PTX and fatbins: bytes in, data out."""
