"""Homoiconic meta-mapping (Lampinen & McClelland 2019). Start reading at `network.py`."""
