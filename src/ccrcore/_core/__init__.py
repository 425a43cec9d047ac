"""The native core: Cython modules in layers, linked into one extension to share `csrc`."""
