"""Code that Numba compiles. Apart from `arguments`, it is only imported when a kernel is not yet on disk.

Every kernel is `kernel(args, part, scratch)`: its arguments as int64 words, which part of the work to
do, and the address of this thread's own memory. Sizes are arguments, so a new shape needs no new code.
"""
