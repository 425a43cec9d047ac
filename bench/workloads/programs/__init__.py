"""Third-party programs, each run unchanged with and without `ccrcore.install()`."""
