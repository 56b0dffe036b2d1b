"""A package as a wheel, Python module, fatbin or cubins."""
