"""The fsei command line, one module or package per command.

NumPy, Numba and PyTorch take seconds to import, so the command modules import them, and every module that depends on
them, inside functions. `fsei --help` loads none of them.
"""
