"""The Python API. Each function imports what it needs, so that `import dedup` is instant."""
