"""The operations. Each folder holds all the code that is particular to one operation.

Other packages call `registry.operation_for(case)`, and use the interface in `operation.py`.
"""
