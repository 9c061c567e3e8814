"""The frames and the shared memory by which Python talks to troupe's C++ programs."""
