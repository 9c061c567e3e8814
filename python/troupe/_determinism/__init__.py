"""Seeds, random generators and kernels that give the same bits every time."""
