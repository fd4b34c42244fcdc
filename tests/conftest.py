import os

# Tests run side by side, on tiny arrays, where a second thread per library only gets in the way.
for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(name, "1")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

from hypothesis import settings  # noqa: E402

settings.register_profile("swath", derandomize=True, deadline=None, database=None)
settings.load_profile("swath")
