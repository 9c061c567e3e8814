"""Supervises scripts that have never heard of troupe: Lightning's, Hugging Face's, and by watching, any other."""
