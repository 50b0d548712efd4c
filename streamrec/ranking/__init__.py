"""The catalog, readers and slates, and the steps that change them. No I/O and no clock."""
