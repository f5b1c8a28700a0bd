"""Looking inside a compiled file: is it the source, are its kernels right, what does it lose?"""
