"""What a user has given by hand, which later runs use until it is dropped.

A stack's marks and region lie in its result's folder. The sheet, the levels and corrected masks
belong to the whole study, so its ``.gpuskin/`` has copies of them.
"""
