"""Modules that every package uses: errors, files, the cache and the C toolchain."""
