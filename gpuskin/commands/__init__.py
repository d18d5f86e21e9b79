"""One module a command: its options, its job and its page, with the template beside it.

These modules import array libraries only inside their functions, so that ``--help`` is instant.
"""
