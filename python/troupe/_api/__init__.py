"""What a script calls. Importing it does not import PyTorch."""
